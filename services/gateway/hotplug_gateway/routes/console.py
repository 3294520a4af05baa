"""The console's files.

Their addresses hold a digest of them all, so a browser can keep them for good and never mixes those of two releases.
Only the page at `/`, which names the digest, is asked for again on each visit.
"""

import hashlib
import mimetypes
from functools import cache
from pathlib import Path

from fastapi import APIRouter, Response
from starlette.responses import HTMLResponse

from hotplug.types.errors import NotFound

router = APIRouter(include_in_schema=False)

FOLDER = Path(__file__).parent.parent / "console"
PREFIX = "/console/"


class ConsoleFiles:
    """The console's folder as it was at one moment, so that what is served always fits the digest."""

    def __init__(self, folder: Path) -> None:
        paths = sorted(path for path in folder.rglob("*") if path.is_file())
        self.contents = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
        digest = hashlib.sha256()
        for name, content in self.contents.items():
            digest.update(f"{name} {len(content)} ".encode() + content)
        self.digest = digest.hexdigest()[:12]


@cache
def _files() -> ConsoleFiles:
    return ConsoleFiles(FOLDER)


@router.get("/")
def console_page() -> HTMLResponse:
    """Reads the folder again, so whoever works on the console sees an edit after a reload."""
    _files.cache_clear()
    files = _files()
    page = files.contents["index.html"].decode()
    return HTMLResponse(page.replace('"console/', f'"console/{files.digest}/'))


@router.get(PREFIX + "{digest}/{name:path}")
async def console_file(digest: str, name: str) -> Response:
    files = _files()
    if digest != files.digest or name not in files.contents:
        raise NotFound("This gateway's console has no such file. After an upgrade, reload the page.")
    media_type, _ = mimetypes.guess_type(name)
    return Response(files.contents[name], media_type=media_type)
