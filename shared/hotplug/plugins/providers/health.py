"""The check of a model server that a change must pass. It spends no tokens."""

import re
from collections.abc import Awaitable, Callable
from difflib import get_close_matches
from typing import TypeAlias

from hotplug.plugins.providers.failures import failure
from hotplug.types.base import Json, as_text, utc_now
from hotplug.types.errors import ProviderError

Probe: TypeAlias = Callable[[str, Json], Awaitable[tuple[int, Json]]]
"""Gets a path, or posts a body to it. It gives the response's status and body."""

_REJECTED = (401, 403)
_DOWN = (502, 503, 504)
_OWNERS_IN_FULL_LISTS = ("system", "openai-internal", "vllm", "library")
"""Values of `owned_by` that mark the lists of OpenAI, vLLM and Ollama."""
_UNKNOWN_MODEL = re.compile(
    r"model.{0,200}(not.found|not exist)|(unknown|invalid|not a valid|no such) model", re.IGNORECASE
)


async def check_server(probe: Probe, model: str, *, listing: str, calling: str) -> None:
    """Raises if the server is down, rejects the key or lacks the model. A server with no list of models passes.

    `listing` is the path that lists models, and `calling` the one that calls a model.
    """
    status, body = await probe(listing, None)
    if status in _REJECTED:  # A key may be allowed to call a model, yet not to list them.
        status, body = await probe(calling, {})
    if status in (*_REJECTED, *_DOWN) or (status == 400 and "api key" in as_text(body).lower()):
        raise failure(status, body)

    entries = body.get("data") if isinstance(body, dict) else None
    if not isinstance(entries, list):
        return
    listed = {_plain_name(str(entry.get("id"))): entry for entry in entries if isinstance(entry, dict)}
    if entry := listed.get(_plain_name(model)):
        _check_not_shut_down(model, entry)
    elif listed and await _is_missing(probe, model, list(listed.values()), listing, calling):
        similar = get_close_matches(model, listed) or list(listed)[:3]
        raise ProviderError(
            f"The server has no model {model!r}. It lists {', '.join(similar)}. "
            "Check model. A local server must download it first, as with `ollama pull`."
        )


def _plain_name(model: str) -> str:
    """Without what Gemini and Ollama add in their lists."""
    return model.removeprefix("models/").removesuffix(":latest")


def _check_not_shut_down(model: str, entry: dict[str, Json]) -> None:
    shutdown_date = entry.get("shutdown_date")
    if shutdown_date and str(shutdown_date) < utc_now().date().isoformat():
        raise ProviderError(f"The model {model!r} was shut down on {shutdown_date}. Set model to a current one.")


async def _is_missing(probe: Probe, model: str, entries: list[dict[str, Json]], listing: str, calling: str) -> bool:
    """Whether a model that is not listed is really missing.

    Many servers answer to names that they do not list: aliases, Azure's deployments, or any name at all.
    """
    is_anthropics_list = all(entry.get("type") == "model" for entry in entries)
    if is_anthropics_list or any(entry.get("owned_by") in _OWNERS_IN_FULL_LISTS for entry in entries):
        status, _ = await probe(f"{listing}/{model}", None)  # This finds an alias, or a model on a later page.
        return status == 404
    status, body = await probe(calling, {"model": model})  # With no messages, no model runs.
    return status in (400, 404) and bool(_UNKNOWN_MODEL.search(as_text(body)))
