"""Uploads over HTTP."""

import base64

from tests.gateway.support import TOKENS, bearer, refusal, served
from tests.plugins.context.samples import pdf
from tests.plugins.tools.model_server import model_server


async def test_a_document_is_uploaded_and_deleted(servers, tmp_path):
    async with model_server() as model, served(servers, tmp_path, admin_tokens=TOKENS["admin"]) as fleet:

        async def post(path, **body):
            return await fleet.gateway.http.post(path, json=body, headers=bearer("admin"))

        provider = {"type": "openai", "base_url": model.url, "model": "words"}
        await fleet.apply({"embedding_providers": {"default": provider}, "context_adapters": {"docs": {"type": "rag"}}})
        data = base64.b64encode(pdf(["Frogs croak???>>>"])).decode()

        uploaded = await post("/documents", id="frogs.pdf", data=data, metadata={"tenant": "a"})

        assert uploaded.json() == {"outcome": "added", "passages": 1, "tokens": 0}
        assert model.embedded[-1] == "Frogs croak???>>>"
        assert refusal(await post("/documents", id="nothing.md")) == (400, "invalid_request")
        assert (await post("/documents/delete", where={"tenant": "a"})).json() == {"documents": 1}
