"""What a built component says of itself."""

import inspect
from collections.abc import Sequence

from msgspec import Raw

from hotplug.events.redaction import masked_values
from hotplug.extensions.functions import FunctionTool, docstring
from hotplug.extensions.protocols import EmbeddingProvider, Tool
from hotplug.extensions.stores import EmbeddingStore, Store
from hotplug.extensions.tools import tools_of
from hotplug.extensions.wrappers import unwrapped
from hotplug.registry.validation import resolve
from hotplug.support.gc_pause import in_bulk
from hotplug.types.base import Json
from hotplug.types.errors import ComponentNotFound, suggest
from hotplug.types.ids import KIND_OF, SECTION_OF, STORE_KINDS, kind_of, name_of
from hotplug.types.revisions import Revision
from hotplug.types.schemas import check_schema
from hotplug.types.specs import Agent, Descriptor, Spec

_NODE = ("node_started", "node_completed", "node_failed", "route_selected", "checkpoint_saved")
_EVENTS = {
    "agent": ("agent.started", "agent.compacted", "agent.withheld", "agent.handoff", "agent.completed", "agent.failed"),
    "graph": tuple(f"graph.{what}" for what in ("started", *_NODE, "completed", "failed")),
    "tool": ("tool.started", "tool.progress", "tool.completed", "tool.failed"),
    "chat_provider": ("model.started", "model.delta", "model.reasoning", "model.completed", "model.failed"),
    "listener": ("listener.failed",),
    "transformer": ("listener.failed",),
}
_RUN_MODES = {
    "agent": ("invoke", "stream", "child"),
    "graph": ("invoke", "stream", "child"),
    "tool": ("call",),
    "chat_provider": ("stream",),
}


def descriptor_of(component: str, type: str, spec: Spec, instance: object = None) -> dict[str, Json]:
    """The fields of its `Descriptor` that are not at their defaults."""
    kind = kind_of(component)
    name = name_of(component)
    specs = [instance, spec] if isinstance(instance, Spec) and type == "python" else [spec]
    views = (f"view.{getattr(instance, 'id', name)}",) if kind == "transformer" else ()
    needs = [need for each in specs for need in each.needs()]
    fields: dict[str, Json] = {
        "display_name": name.replace("_", " ").replace("-", " ").capitalize(),
        "description": _documented(unwrapped(instance)) if type == "python" and kind != "resource" else "",
        "dependencies": tuple(dict.fromkeys(need.component for need in needs if not need.is_handoff)),
        "handoffs": tuple(need.component for need in needs if need.is_handoff),
        "events": tuple(dict.fromkeys((*views, *_EVENTS.get(kind, ()), *getattr(spec, "emits", ())))),
        "run_modes": _RUN_MODES.get(kind, ()),
    }
    if kind in ("agent", "graph"):
        fields["public"] = _is_public(specs)
        if isinstance(instance, Agent) and type == "python":  # Any other agent's entry has them: see `find`.
            fields["instructions"] = masked_values(instance.instructions)
    elif kind == "tool":
        fields |= masked_values(_tool_fields(name, instance))
    elif kind == "embedding_provider" and isinstance(instance, EmbeddingProvider):
        fields["identity"] = instance.model
    for each in specs:
        labels = {"display_name": each.display_name, "description": each.description, "tags": each.tags}
        fields |= each.details() | {key: label for key, label in labels.items() if label}
    descriptor = Descriptor(id=component, kind=kind, name=name, type=type, **fields)
    return descriptor.model_dump(mode="json", exclude_defaults=True)


def _is_public(specs: list[Spec]) -> bool:
    """What the entry says goes before what an `Agent` or a `Graph` from code says."""
    stated = [each.model_dump(include={"public"}, exclude_unset=True) for each in reversed(specs)]
    return next((bool(each["public"]) for each in stated if each), False)


def _documented(instance: object) -> str:
    """The docstring of the user's own function or class."""
    if inspect.isroutine(instance):
        return docstring(instance)
    cls = type(instance)
    text = cls.__doc__ or ""
    generated = text.startswith(f"{cls.__name__}(")  # A dataclass without a docstring is given its signature.
    return "" if generated or cls.__module__.partition(".")[0] in ("hotplug", "builtins") else inspect.cleandoc(text)


async def contents(component: str, instance: object) -> dict[str, Json]:
    """What a store's data says of itself."""
    if kind_of(component) not in STORE_KINDS or not isinstance(instance, Store):
        return {}
    vectors = {"models": await instance.models()} if isinstance(instance, EmbeddingStore) else {}
    return {"identity": await instance.identity(), **vectors}


def _tool_fields(name: str, instance: object) -> dict[str, Json]:
    tools = tools_of(name, instance)
    for tool in tools.values():
        if not isinstance(tool, FunctionTool):
            check_schema(tool.descriptor.parameters)
    fields: dict[str, Json] = {"tools": [tool.descriptor.model_dump(mode="json") for tool in tools.values()]}
    if isinstance(instance, Tool):
        one = instance.descriptor
        fields |= {"description": one.description, "input_schema": one.parameters, "output_schema": one.returns}
    return fields


def find(revision: Revision, component: str) -> Descriptor:
    """The descriptor under an id, or that of an alias's target. A section may stand for its kind."""
    if section_kind := KIND_OF.get(kind_of(component)):
        component = f"{section_kind}:{name_of(component)}"
    if found := revision.descriptors.get(resolve(revision.entries, component) or ""):
        return Descriptor.model_validate(_written_instructions(revision, found["id"]) | found)
    kind = kind_of(component)
    known = list(revision.descriptors)
    if kind in SECTION_OF:
        known = [each for each in known if kind_of(each) == kind or name_of(each) == name_of(component)]
    raise ComponentNotFound(f"{component[:160]!r} is not registered. {suggest(component, known)}")


def _written_instructions(revision: Revision, component: str) -> dict[str, Json]:
    """Those in an agent's entry. Its descriptor has no copy, which would double the prompts in every revision."""
    instructions = revision.entries.get(component, {}).get("instructions")
    return {"instructions": instructions} if kind_of(component) == "agent" and isinstance(instructions, str) else {}


class Listing:
    """One revision's components. They are sorted and read once, however often they are listed."""

    def __init__(self, revision: Revision) -> None:
        self.revision = revision
        self._ids: dict[str | None, list[str]] = {}
        self._descriptors: dict[str, Descriptor] = {}
        self._encoded: dict[str, Raw] = {}

    def of(self, revision: Revision) -> "Listing":
        """This one if it is that revision's, or else a new one."""
        return self if revision is self.revision else Listing(revision)

    def ids(self, kind: str | None = None) -> Sequence[str]:
        """Sorted. `kind` may be a kind or its section."""
        kind = KIND_OF.get(kind or "", kind)
        if kind is not None and kind not in SECTION_OF:
            raise ComponentNotFound(f"There is no kind {kind[:80]!r}. {suggest(kind, SECTION_OF)}")
        if kind not in self._ids:
            self._ids[kind] = sorted(each for each in self.revision.descriptors if kind in (None, kind_of(each)))
        return self._ids[kind]

    def descriptors(self, ids: Sequence[str]) -> list[Descriptor]:
        known = self._descriptors
        with in_bulk():
            for each in ids:
                if each not in known:
                    known[each] = Descriptor.model_validate(self.revision.descriptors[each])
            return [known[each] for each in ids]

    def encoded(self, ids: Sequence[str]) -> list[Raw]:
        """The same as JSON, for a process that only sends them on."""
        known = self._encoded
        for each in ids:
            if each not in known:
                known[each] = Raw(Descriptor.model_validate(self.revision.descriptors[each]).encode())
        return [known[each] for each in ids]
