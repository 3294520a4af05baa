"""A manifest's entries as a test needs them: reaching no server and reading no secret."""

from collections.abc import AsyncIterator, Iterator, Sequence
from zlib import crc32

from hotplug.plugins.python import ObjectTarget
from hotplug.testkit.fakes import fake_tool, fake_toolset
from hotplug.types.base import as_text
from hotplug.types.errors import ProviderError, ToolError
from hotplug.types.ids import STORE_KINDS, kind_of, name_of
from hotplug.types.messages import ChatRequest, Chunk
from hotplug.types.revisions import Entries
from hotplug.types.specs import TOOL_OPTIONS, Entry

DIMENSIONS = 256


def offline(entries: Entries) -> Entries:
    """Stores move to memory and publishers go. A provider or a tool that is elsewhere gets a stand-in."""
    kept = {each: entry for each, entry in entries.items() if kind_of(each) != "event_publisher"}
    targets = list(_tool_targets(entries))
    return {each: _offline(each, entry, targets) for each, entry in kept.items()}


def tool_options(component: str, entry: Entry) -> Entry:
    """What a tool's replacement keeps of its entry, so that a fake of one that needs approval needs it too."""
    return {key: entry[key] for key in TOOL_OPTIONS if key in entry} if kind_of(component) == "tool" else {}


def _tool_targets(entries: Entries) -> Iterator[str]:
    """What the graphs' nodes call. A malformed graph is left for validation to refuse."""
    for component, entry in entries.items():
        nodes = entry.get("nodes") if kind_of(component) == "graph" else None
        if isinstance(nodes, dict):
            yield from (str(node.get("tool")) for node in nodes.values() if isinstance(node, dict))


def _offline(component: str, entry: Entry, targets: Sequence[str]) -> Entry:
    if kind_of(component) in STORE_KINDS:
        return {"type": "memory"}
    is_local = entry.get("type") == "scripted" or (entry.get("type") == "python" and "${" not in as_text(entry))
    if is_local or (stand_in := _stand_in(component, entry, targets)) is None:
        return entry
    return {"type": "python", "target": ObjectTarget(stand_in), **tool_options(component, entry)}


def _stand_in(component: str, entry: Entry, targets: Sequence[str]) -> object | None:
    name = name_of(component)
    cause = f"{component} needs a server or a secret, which a test does not get."
    match kind_of(component):
        case "chat_provider":
            return _AbsentModel(f"{cause} Add .with_model({name!r}, ScriptedModel(…)).")
        case "tool" if offered := _offered(name, entry, targets):
            error = ToolError(f"{cause} Add .with_tool(fake_toolset({name!r}, fake_tool(…))).")
            return fake_toolset(name, *(fake_tool(each, error) for each in offered))
        case "tool":
            return fake_tool(name, ToolError(f"{cause} Add .with_tool(fake_tool({name!r}, …))."))
        case "embedding_provider":
            return WordEmbeddings()
    return None


def _offered(name: str, entry: Entry, targets: Sequence[str]) -> list[str]:
    """The tools of an entry that has several, as far as the manifest names them."""
    only = entry.get("only")
    if isinstance(only, list):
        return [f"{entry.get('prefix', '')}{each}" for each in only]
    return sorted({each.removeprefix(f"{name}.") for each in targets if each.startswith(f"{name}.")})


class _AbsentModel:
    """Stands in for a provider that a test has not replaced, and fails each call with what to do about that."""

    def __init__(self, message: str) -> None:
        self._message = message

    def stream(self, request: ChatRequest) -> AsyncIterator[Chunk]:
        raise ProviderError(self._message)


class WordEmbeddings:
    """Texts are as near as the words that they share."""

    model = "testkit-words"

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        vectors = [[0.0] * DIMENSIONS for _ in texts]
        for text, vector in zip(texts, vectors, strict=True):
            for word in text.lower().split() or [""]:
                vector[crc32(word.strip(".,;:!?").encode()) % DIMENSIONS] += 1
        return vectors
