"""OpenAI's embeddings and chat APIs on loopback, with no model behind them."""

import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

from aiohttp import web
from aiohttp.test_utils import TestServer

from hotplug.testkit.offline import WordEmbeddings


@asynccontextmanager
async def model_server():
    """Each of `replies` is text, or a tool's name and arguments. `embedded` and `chats` record the requests."""
    model = SimpleNamespace(embedded=[], chats=[], replies=[])

    async def embeddings(request):
        model.embedded += (texts := (await request.json())["input"])
        vectors = await WordEmbeddings().embed(texts)
        return web.json_response({"data": [{"index": n, "embedding": vector} for n, vector in enumerate(vectors)]})

    async def chat(request):
        model.chats.append((await request.json())["messages"])
        if isinstance(reply := model.replies.pop(0), str):
            choice = {"delta": {"content": reply}, "finish_reason": "stop"}
        else:
            function = {"name": reply[0], "arguments": json.dumps(reply[1])}
            call = {"index": 0, "id": f"c{len(model.chats)}", "function": function}
            choice = {"delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"}
        text = f"data: {json.dumps({'choices': [choice]})}\n\ndata: [DONE]\n\n"
        return web.Response(text=text, content_type="text/event-stream")

    app = web.Application()
    app.add_routes([web.post("/v1/embeddings", embeddings), web.post("/v1/chat/completions", chat)])
    async with TestServer(app) as server:
        model.url = str(server.make_url("/v1"))
        yield model
