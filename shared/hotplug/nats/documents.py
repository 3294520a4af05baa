"""The requests about a `rag` adapter's documents.

An upload takes one request, and a runtime does all the work. `hotplug ingest` reads and cuts its files itself, and has
a runtime, which holds the keys, embed and store the passages.
"""

from typing import Annotated, Literal, Self, TypeAlias

from pydantic import ConfigDict, Field, model_validator

from hotplug.nats.api import Data, Endpoint
from hotplug.types.base import Json, Record, StrictModel

Format: TypeAlias = Literal["text", "markdown", "html", "pdf", "docx"]
DocumentId: TypeAlias = Annotated[str, Field(min_length=1, max_length=4096)]


class AdapterRequest(StrictModel):
    adapter: str | None = None
    """A `rag` context adapter. By default the only one."""


class Upload(AdapterRequest):
    """A whole document, as `text` or as `data`."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    id: DocumentId
    """The source that the model sees, such as `faq.pdf`. Each owner has ids of its own."""
    text: str | None = None
    data: bytes | None = None
    """A file's bytes, in base64."""
    format: Format | None = None
    """By default the one that the id's suffix names, or else plain text."""
    metadata: dict[str, Json] = {}

    @model_validator(mode="after")
    def _has_one_content(self) -> Self:
        if (self.text is None) == (self.data is None):
            raise ValueError("Give either `text` or `data`.")
        return self


class Uploaded(Record):
    outcome: Literal["added", "replaced", "unchanged"]
    passages: int
    """How many were embedded."""
    tokens: int = 0
    """How many that took, if the embedding provider counts them."""


class DeleteDocuments(AdapterRequest):
    where: dict[str, Json] = {}
    """Metadata that a document must have to be deleted."""
    id: DocumentId | None = None
    """Only the document with this id or source."""


class DeletedDocuments(Record):
    documents: int


class ListDocuments(AdapterRequest):
    find_owners: bool = False
    """Also look up the metadata of documents that version 0.1 stored, which takes a search."""


class StoredDocument(Record):
    """What is known of a stored document, apart from its passages."""

    key: str
    """Its name in the embedding store."""
    source: str
    digest: str
    metadata: dict[str, Json] | None = None
    """None where it is not known."""
    owner: dict[str, Json] | None = None
    """Its values for the keys of `match_context`. None where they are not known."""
    text_digest: str | None = None
    """Unlike `digest`, this is the same for the same text under other metadata."""
    root: str | None = None
    """The folder or file that was named to ingest it."""
    uploaded: bool = False

    def belongs_to(self, metadata: dict[str, Json]) -> bool:
        """Whether a document of the same source with this metadata would be a new version of this one."""
        return self.owner is not None and self.owner.items() <= metadata.items()


class Collection(Record):
    """What an adapter has stored, and how documents must be cut for it."""

    adapter: str
    model: str
    chunk_size: int
    chunk_overlap: int
    where: dict[str, Json] = {}
    match_context: tuple[str, ...] = ()
    digests: dict[str, str]
    """By source. Where several owners have the same source, `documents` tells them apart."""
    documents: list[StoredDocument] = []


class Texts(AdapterRequest):
    """Passages to embed."""

    model: str
    """From `documents.list`. The request is refused if the adapter has had another model since."""
    texts: list[str]


class Embedded(Data):
    """A vector for each passage, as rows of little-endian float32."""

    tokens: int = 0
    """How many the texts took, if the embedding provider counts them."""


class Document(Texts):
    """A document that has been cut into passages and embedded."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    source: DocumentId
    digest: str = ""
    """Any text that changes when the document does."""
    vectors: bytes = b""
    """What `documents.embed` gave for the texts, joined; in base64, with the URL-safe alphabet."""
    metadata: dict[str, Json] = {}
    root: str | None = None
    """The folder or file that was named to ingest it."""
    replaces: list[str] | None = None
    """The keys of its earlier versions, from `documents.list`. By default the runtime looks them up."""


# UPLOAD and PUT have no pulse. A local embedding model blocks the event loop, which would pass for a freeze.
UPLOAD = Endpoint("documents.upload", Upload, Uploaded, "Reads, cuts, embeds and stores one document.")
DELETE = Endpoint(
    "documents.delete", DeleteDocuments, DeletedDocuments, "Deletes the documents that match.", long_running=True
)
LIST = Endpoint(
    "documents.list",
    ListDocuments,
    Collection,
    "What an adapter has stored, and how to cut documents for it.",
    read_only=True,
)
EMBED = Endpoint("documents.embed", Texts, Embedded, "A row of little-endian float32 for each text.")
PUT = Endpoint("documents.put", Document, Record, "Replaces a source's passages at once. With no texts, removes it.")
