"""A change is refused for a model that its server does not have, and only then."""

import pytest

from hotplug import errors
from tests.plugins.providers.test_pydantic_ai import entry, register

LISTS = {
    "openai": [{"id": "model-one", "owned_by": "system"}],
    "vllm": [{"id": "model-one", "owned_by": "vllm"}],
    "ollama": [{"id": "model-one:latest", "owned_by": "library"}],
    "anthropic": [{"id": "model-one", "type": "model"}],
    "gemini": [{"id": "models/model-one", "owned_by": "google"}],
    "a proxy": [{"id": "model-one"}],
}


@pytest.mark.parametrize("kind", LISTS)
async def test_a_typo_is_refused_but_a_listed_model_and_an_alias_pass(lab, kind):
    lab.server.models, lab.server.aliases = LISTS[kind], ["alias"]
    await (await lab.provider(model="model-one")).check()
    await (await lab.provider(model="alias")).check()
    with pytest.raises(errors.ProviderError, match=r"no model 'model-oen'\. It lists model-one"):
        await (await lab.provider(model="model-oen")).check()
    assert lab.server.requests == []


async def test_a_model_that_was_shut_down_is_refused(lab):
    lab.server.models = [{"id": "old", "shutdown_date": "2020-01-01"}, {"id": "new", "shutdown_date": "2999-01-01"}]
    await (await lab.provider(model="new")).check()
    with pytest.raises(errors.ProviderError, match="shut down on 2020-01-01"):
        await (await lab.provider(model="old")).check()


async def test_a_change_with_a_typo_is_refused_through_pydantic_ai_too(server, monkeypatch):
    server.models = LISTS["openai"]
    await register(entry(server, "openai-responses", "model-one"), monkeypatch)
    with pytest.raises(errors.ChangeRefused, match="no model 'model-oen'"):
        await register(entry(server, "openai-responses", "model-oen"), monkeypatch)
