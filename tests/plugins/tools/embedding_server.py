"""Serves a sentence-transformers model as OpenAI's embeddings API. Arguments: the model's name, and a port."""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

from sentence_transformers import SentenceTransformer

model = SentenceTransformer(sys.argv[1])


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        vectors = model.encode(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]).tolist()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"data": [{"index": n, "embedding": v} for n, v in enumerate(vectors)]}).encode())


HTTPServer(("127.0.0.1", int(sys.argv[2])), Handler).serve_forever()
