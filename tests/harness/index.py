"""Tiny wheels, and a package index on loopback that serves them."""

import base64
import hashlib
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PASSWORD = "index-pa55word"


def write_wheel(folder, name, version, *, requires=(), source=None, tag="py3-none-any"):
    """Its one module has the package's name, and a `VERSION`."""
    folder.mkdir(exist_ok=True)
    info = f"{name}-{version}.dist-info"
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    files = {
        f"{name}.py": source or f"VERSION = {version!r}",
        f"{info}/METADATA": "\n".join(metadata + [f"Requires-Dist: {each}" for each in requires]),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(folder / f"{name}-{version}-{tag}.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)


class Index:
    """Serves the wheels that were added, to callers who have the password. `env` names it as the only index."""

    def __init__(self, folder):
        self.folder = folder
        self.requests = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.index = self
        self.url = f"http://user:{PASSWORD}@127.0.0.1:{self._server.server_port}/simple"
        self.env = {
            "UV_DEFAULT_INDEX": self.url,
            "UV_HTTP_RETRIES": "0",
            "PIP_FIND_LINKS": "",
            "PIP_EXTRA_INDEX_URL": "",
            "NO_PROXY": "127.0.0.1",
        }

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self._server.shutdown()
        self._server.server_close()

    def add(self, name, version, **options):
        write_wheel(self.folder, name, version, **options)

    def content(self, path):
        name = path.strip("/").rpartition("/")[2]
        if name.endswith(".whl"):
            return (self.folder / name).read_bytes()
        links = (
            f'<a href="/files/{file.name}#sha256={hashlib.sha256(file.read_bytes()).hexdigest()}">{file.name}</a>'
            for file in self.folder.glob(f"{name}-*")
        )
        return "".join(links).encode()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(self._answer())

    def do_HEAD(self):
        self._answer()

    def _answer(self):
        self.server.index.requests.append(self.path)
        allowed = self.headers["Authorization"] == "Basic " + base64.b64encode(f"user:{PASSWORD}".encode()).decode()
        content = self.server.index.content(self.path) if allowed else b""
        self.send_response(200 if content else 404 if allowed else 401)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def log_message(self, *arguments):
        pass
