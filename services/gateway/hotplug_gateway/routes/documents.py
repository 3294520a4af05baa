"""The documents that `rag` adapters search."""

from fastapi import APIRouter, Request

from hotplug.nats.documents import DeletedDocuments, DeleteDocuments, Upload, Uploaded
from hotplug_gateway.routing import TheGateway, body_of, needs

router = APIRouter(tags=["documents"])


@router.post("/documents", **needs("admin", Upload))
async def put_document(gateway: TheGateway, request: Request) -> Uploaded:
    """Adds a document, or replaces the one with the same id and owner."""
    upload = await body_of(request, Upload)
    content = upload.data or upload.text or ""
    return await gateway.client.put_document(
        upload.id, content, upload.metadata, adapter=upload.adapter, format=upload.format
    )


@router.post("/documents/delete", **needs("admin", DeleteDocuments))
async def delete_documents(gateway: TheGateway, request: Request) -> DeletedDocuments:
    """Deletes the documents that match."""
    asked = await body_of(request, DeleteDocuments)
    count = await gateway.client.delete_documents(asked.where, id=asked.id, adapter=asked.adapter)
    return DeletedDocuments(documents=count)
