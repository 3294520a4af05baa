"""The requests behind `hotplug ingest`. A caller cuts documents up; a runtime, which has the keys, does the rest."""

from typing import Annotated

from pydantic import ConfigDict, Field

from hotplug.nats.api import Data, Endpoint
from hotplug.types.base import Json, Record, StrictModel


class AdapterRequest(StrictModel):
    adapter: str | None = None
    """A `rag` context adapter. By default the only one."""


class Collection(Record):
    adapter: str
    model: str
    chunk_size: int
    chunk_overlap: int
    digests: dict[str, str]
    """By source, for all that is stored."""


class Texts(AdapterRequest):
    model: str
    """From `documents.list`. The request is refused if the adapter has had another model since."""
    texts: list[str]


class Document(Texts):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    source: Annotated[str, Field(min_length=1, max_length=4096)]
    digest: str = ""
    """Any text that changes when the document does."""
    vectors: bytes = b""
    """What `documents.embed` gave for the texts, joined; in base64, with the URL-safe alphabet."""
    metadata: dict[str, Json] = {}


LIST = Endpoint(
    "documents.list", AdapterRequest, Collection, "What an adapter has stored, and how to cut documents for it."
)
EMBED = Endpoint("documents.embed", Texts, Data, "A row of little-endian float32 for each text.")
PUT = Endpoint("documents.put", Document, Record, "Replaces a source's passages at once. With no texts, removes it.")

ENDPOINTS: list[Endpoint[Json, Json]] = [LIST, EMBED, PUT]
