"""The tool run as a Restate object, one for each thread. It stores the steps and the history, and has no agent loop."""

import restate

from tests.bench.common import words

thread = restate.VirtualObject("thread")


async def ask_for_tool():
    return {"name": "add", "arguments": {"a": 2, "b": 3}}


async def add(a, b):
    return a + b


async def write_answer(count, total):
    assert total == 5
    return "".join(words(count))


@thread.handler()
async def turn(ctx: restate.ObjectContext, message: dict) -> dict:
    earlier = await ctx.get("messages") or []
    call = await ctx.run_typed("first model call", ask_for_tool)
    total = await ctx.run_typed("tool call", add, **call["arguments"])
    answer = await ctx.run_typed("second model call", write_answer, count=int(message["input"]), total=total)
    ctx.set("messages", [*earlier, message["input"], call, total, answer])
    return {"output": answer}


app = restate.app([thread])
