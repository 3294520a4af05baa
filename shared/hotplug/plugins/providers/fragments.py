"""Puts Chat Completions' tool calls together. Servers leave out, repeat and reuse both the index and the id."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from hotplug.types.base import Json, as_text, decode


@dataclass(slots=True)
class Draft:
    """One tool call, as far as it has arrived."""

    index: int | None
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra_content: Json = None
    named_again: bool = False
    """Its name came again after some arguments: as an echo, or to start another call of that tool."""

    def is_whole(self) -> bool:
        try:
            if not self.arguments[-1].rstrip().endswith("}"):
                return False
            return isinstance(decode("".join(self.arguments)), dict)
        except (IndexError, ValueError):
            return False


class Fragments:
    """Collects the fragments of one answer's tool calls, into a draft for each call."""

    def __init__(self, offered: Sequence[str]) -> None:
        self.drafts: list[Draft] = []
        self._offered = offered

    def add(self, fragments: Sequence[dict[str, Json] | None]) -> None:
        """Takes the fragments of one chunk."""
        previous = None
        for fragment in filter(None, fragments):
            function = fragment.get("function") or {}
            index = fragment.get("index")
            id = str(fragment.get("id") or "")
            name = function.get("name") or ""
            arguments = "" if function.get("arguments") is None else as_text(function["arguments"])
            if not (id or name or arguments or fragment.get("extra_content")):
                continue
            draft = self._nearest(index, id, name)
            if draft is None or (name and draft is previous) or self._starts_another(draft, id, name, arguments):
                draft = Draft(index, name=name or (draft.name if draft else ""))
                self.drafts.append(draft)
            elif name != draft.name:
                draft.name += name
            elif name and draft.arguments:
                draft.named_again = True
            draft.id = draft.id or id
            draft.extra_content = fragment.get("extra_content") or draft.extra_content
            if arguments.strip() or (arguments and draft.arguments):
                draft.arguments.append(arguments)
            previous = draft

    def _nearest(self, index: int | None, id: str, name: str) -> Draft | None:
        """The call that a fragment would continue."""
        fitting = [draft for draft in self.drafts if index is None or draft.index == index]
        if not fitting and not name and not id:
            fitting = [draft for draft in self.drafts if draft.index is None]
        return next((draft for draft in reversed(fitting) if id and draft.id == id), fitting[-1] if fitting else None)

    def _starts_another(self, draft: Draft, id: str, name: str, arguments: str) -> bool:
        if name and draft.name:
            if id and draft.id and id != draft.id:
                return True
            if name != draft.name:
                return bool(draft.arguments) or not any(tool.startswith(draft.name + name) for tool in self._offered)
        is_named = bool(name or draft.named_again)
        return is_named and arguments.lstrip().startswith("{") and draft.is_whole()
