"""The 20th turn of a thread, with ten tools on offer and 4 KB of instructions.

The model is on HTTP, and speaks Chat Completions. It asks for three rounds of two parallel calls, with results of
5 KB each, and then streams an answer of 300 tokens. Each earlier turn has a question, an answer as long, and
BENCH_EARLIER_ROUNDS rounds of calls. BENCH_THREADS is the number of turns that a pass measures.
"""

import asyncio
import os
from uuid import uuid4

from tests.bench.common import cpu_ms_each, words

TURN, ROUNDS, PARALLEL_CALLS = 20, 3, 2
EARLIER_ROUNDS = int(os.environ.get("BENCH_EARLIER_ROUNDS", 0))
THREADS = int(os.environ.get("BENCH_THREADS", 32))
AT_ONCE = 8

MODEL, API_KEY = "bench-model", "key-for-the-bench-model"
INSTRUCTIONS = " ".join(f"Rule {n}: look a record up before you say anything about it." for n in range(68))
TOKENS = words(300)
ANSWER = "".join(TOKENS)


def question(number, rounds):
    """The model's server reads the turn's number and its rounds from the start of the question."""
    return f"{number} {rounds} Where is my order, and when will the refund for the last one reach my account?"


async def cpu_ms_a_turn(turn, read_cpu_ms):
    """One pass. `turn(thread_id, question)` gives the deltas that its caller saw, and the final answer."""
    slots = asyncio.Semaphore(AT_ONCE)

    async def take_turns(thread_id, numbers, rounds):
        async with slots:
            for number in numbers:
                deltas, answer = await turn(thread_id, question(number, rounds))
                assert answer == ANSWER, f"a turn gave the wrong answer: {answer!r}"
                assert number < TURN or deltas == TOKENS, "a turn gave the wrong deltas"

    await take_turns(uuid4().hex, [1, 2], ROUNDS)  # Whatever is loaded on first use is loaded now.
    threads = [uuid4().hex for _ in range(THREADS)]
    await asyncio.gather(*(take_turns(each, range(1, TURN), EARLIER_ROUNDS) for each in threads))
    before = read_cpu_ms()
    await asyncio.gather(*(take_turns(each, [TURN], ROUNDS) for each in threads))
    return cpu_ms_each(before, read_cpu_ms(), THREADS)
