"""Uploading and deleting documents: the same in process and through a `Client`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from hotplug.nats.documents import DeletedDocuments, DeleteDocuments, Format, Upload, Uploaded
from hotplug.types.base import Json
from hotplug.types.parsing import read


class DocumentCommands(ABC):
    """The methods that change a `rag` adapter's documents. `adapter` may be left out where there is only one."""

    @abstractmethod
    async def _upload_document(self, request: Upload) -> Uploaded: ...

    @abstractmethod
    async def _delete_documents(self, request: DeleteDocuments) -> DeletedDocuments: ...

    async def put_document(
        self,
        id: str,
        data: str | bytes,
        metadata: Mapping[str, Json] | None = None,
        *,
        adapter: str | None = None,
        format: Format | None = None,
    ) -> Uploaded:
        """Adds a document, or replaces the one with the same id and owner. `data` is its text, or a file's bytes."""
        content = "text" if isinstance(data, str) else "data"
        fields = {"id": id, content: data, "metadata": metadata or {}, "adapter": adapter, "format": format}
        return await self._upload_document(read(Upload, fields))

    async def delete_documents(
        self, where: Mapping[str, Json] | None = None, *, id: str | None = None, adapter: str | None = None
    ) -> int:
        """Deletes the documents whose metadata has every value in `where`, or just one of them. Returns how many."""
        request = read(DeleteDocuments, {"where": where or {}, "id": id, "adapter": adapter})
        return (await self._delete_documents(request)).documents
