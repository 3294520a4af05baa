"""An MCP tool's result as a tool's output. Pictures and other data become artifacts, so that no prompt holds base64."""

import json
import mimetypes
import re
from base64 import b64decode
from collections.abc import Iterator, Sequence
from hashlib import blake2b

from mcp import types

from hotplug.extensions.context import Context
from hotplug.plugins.tools.remote import excerpt
from hotplug.types.base import Json, as_text, json_or_text
from hotplug.types.errors import ToolError
from hotplug.types.results import jsonable

CONTENT_KEY = "_content"
"""The key that is added to structured content, for what the result says beside it."""

_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)(?:;[\w.-]+=[\w.-]+)*;base64,([A-Za-z0-9+/]+={0,2})")
_LONG_BASE64 = re.compile(r"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{2048,}={0,2}")
"""Longer than the tokens and cursors that a model has to pass back."""
_DATA_FIELDS = {"image": "data", "audio": "data"}
"""Where a content block has its base64, by its type. An embedded resource has it in `blob`."""


async def output_of(result: types.CallToolResult, ctx: Context) -> Json:
    """The structured content, with whatever the other content adds to it; or else the text. Raises for an error."""
    files = _Files()
    structured = jsonable(result.structured_content)
    texts = [files.text_of(block) for block in _new_blocks(result.content, structured)]
    text = "\n".join(texts)
    structured = files.without_base64(structured)
    for name, data in files.found.items():
        await ctx.artifacts.put(name, data)

    if result.is_error:
        message = text if structured is None else f"{text}\n{as_text(structured)}"
        raise ToolError(excerpt(message))
    if structured is None:
        return text
    if not text:
        return structured
    fields = structured if isinstance(structured, dict) else {"result": structured}
    return fields | {CONTENT_KEY: text}


def _new_blocks(blocks: Sequence[types.ContentBlock], structured: Json) -> Iterator[types.ContentBlock]:
    """Servers repeat structured content as text, for older clients: whole, or its only field, or that field's items."""
    forms = [] if structured is None else [structured]
    if isinstance(structured, dict) and len(structured) == 1:
        forms += structured.values()
    if forms and isinstance(forms[-1], list):
        forms += forms[-1]
    repeats = {_canonical(form) for form in forms}
    for block in blocks:
        if not (repeats and isinstance(block, types.TextContent) and _canonical(block.text) in repeats):
            yield block


def _canonical(value: Json) -> str:
    """The same for a value and for any JSON text of it."""
    parsed = json_or_text(jsonable(value)) if isinstance(value, str) else value
    return json.dumps(parsed, sort_keys=True)


class _Files:
    """Takes the binary data out of one result, and leaves a note with an artifact's name in each place."""

    def __init__(self) -> None:
        self.found: dict[str, bytes] = {}
        """By the artifact's name."""
        self._notes: dict[str, str] = {}
        """By the base64 that each stands for, since structured content often holds a block's data again."""

    def text_of(self, block: types.ContentBlock) -> str:
        content = block.resource if isinstance(block, types.EmbeddedResource) else block
        if isinstance(content, types.TextContent | types.TextResourceContents):
            return self._text_without_base64(jsonable(content.text))
        if isinstance(content, types.ResourceLink):
            return self._text_without_base64(f"[{content.name}]({content.uri})")
        encoded = content.blob if isinstance(content, types.BlobResourceContents) else content.data
        return self._keep(encoded, content.mime_type)

    def without_base64(self, value: Json) -> Json:
        if isinstance(value, str):
            return self._notes.get(value) or self._text_without_base64(value)
        if isinstance(value, list):
            return [self.without_base64(item) for item in value]
        if not isinstance(value, dict):
            return value
        data = value.get(_DATA_FIELDS.get(str(value.get("type")), "blob"))
        if isinstance(data, str) and isinstance(value.get("mimeType"), str):
            self._keep(data, value["mimeType"])
        return {key: self.without_base64(item) for key, item in value.items()}

    def _text_without_base64(self, text: str) -> str:
        text = _DATA_URL.sub(lambda url: self._keep(url[2], url[1]), text)
        return _LONG_BASE64.sub(lambda run: self._keep(run[0]) if _is_mixed(run[0]) else run[0], text)

    def _keep(self, encoded: str, mime_type: str | None = None) -> str:
        if encoded not in self._notes:
            try:
                data = b64decode(encoded + "==")  # Some servers leave the padding out, and too much does no harm.
            except ValueError:
                data = encoded.encode()
                mime_type = "text/plain"
            extension = mimetypes.guess_extension(mime_type or "") or ""
            name = f"mcp-{blake2b(data, digest_size=8).hexdigest()}{extension}"
            self.found[name] = data
            self._notes[encoded] = f"[{mime_type or 'Data'}, {len(data):,} bytes, kept as the artifact {name}]"
        return self._notes[encoded]


def _is_mixed(run: str) -> bool:
    """Base64 has both letter cases and digits. A long number, hex or a gene sequence has not."""
    return all(re.search(kind, run) for kind in ("[a-z]", "[A-Z]", "[0-9]"))
