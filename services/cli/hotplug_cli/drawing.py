"""Pictures for the terminal: a run's tree, and a graph as a Mermaid flowchart."""

import re

from rich.console import RenderableType
from rich.text import Text
from rich.tree import Tree

from hotplug.events.tree import Span, build_tree
from hotplug.types.base import Json, as_text
from hotplug.types.errors import InvalidRequest
from hotplug.types.events import Event
from hotplug.types.specs import Descriptor

_COLOURS = {"completed": "green", "failed": "red", "running": "cyan", "interrupted": "yellow"}
_OUTLINES = {"tool": ("[", "]"), "agent": ("([", "])"), "graph": ("[[", "]]")}
_WAITING_OUTLINE = ("{{", "}}")
"""For the nodes that run no component: `ask`, `sleep` and `signal`."""
_NOTED = ("if", "each", "limit", "until", "max", "retry", "timeout", "on_error")


def tree(events: list[Event]) -> RenderableType:
    root = build_tree(events)
    return _branch(root) if root else Text("The run has not started.")


def _branch(span: Span) -> Tree:
    branch = Tree(_line(span), guide_style="dim")
    branch.children = [_branch(child) for child in span.children]
    return branch


def _line(span: Span) -> Text:
    facts = [span.run_id] if span.kind == "run" else []
    if span.ended and span.status != "skipped":
        seconds = (span.ended - span.started).total_seconds()
        facts.append(f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms")
    counts = ((span.usage or {}).get(name) for name in ("input_tokens", "output_tokens"))
    if tokens := sum(count for count in counts if isinstance(count, int)):  # A redactor may have masked them.
        facts.append(f"{tokens:,} tokens")
    line = Text.assemble(
        (_printable(span.label), "bold" if span.kind == "run" else ""),
        (f"  {span.status}", _COLOURS.get(span.status, "dim")),
        ("".join(f"  {fact}" for fact in facts), "dim"),
    )
    if span.error and span.status == "failed" and not any(child.status == "failed" for child in span.children):
        cause = ": ".join(str(span.error[key]) for key in ("code", "message") if key in span.error)
        line.append(_printable(f"  {cause}")[:200], "red")
    return line


def _printable(text: str) -> str:
    """A model or a tool chose this text, so it must not steer the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def mermaid(descriptor: Descriptor) -> str:
    if not descriptor.topology:
        raise InvalidRequest(f"{descriptor.id} has no nodes to draw. Name a graph, such as graph:research.")
    nodes = descriptor.topology["nodes"]
    edges = descriptor.topology["edges"]
    ids = {node["name"]: f"n{index}" for index, node in enumerate(nodes)}  # A name such as `end` is a keyword there.
    lines = [f"{ids[node['name']]}{_box(node)}" for node in nodes]
    conditional = {node["name"] for node in nodes if "if" in node}
    lines += [f"{ids[start]} {'-.->' if end in conditional else '-->'} {ids[end]}" for start, end in edges]
    return "\n    ".join(["flowchart TD", *lines])


def _box(node: dict[str, Json]) -> str:
    rows = [node["name"], f"{node['kind']} {node['target'] or ''}".strip()]
    rows += [f"{option}: {as_text(node[option])[:60]}" for option in _NOTED if option in node]
    label = "<br>".join(re.sub(r"[^\w .,:=?!@*'/-]", lambda found: f"#{ord(found[0])};", row) for row in rows)
    opening, closing = _OUTLINES.get(node["kind"], _WAITING_OUTLINE)
    return f'{opening}"{label}"{closing}'
