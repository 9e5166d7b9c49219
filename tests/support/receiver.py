"""A webhook's receiver on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        status = self.server.status(event := json.loads(body))
        self.server.requests.append((self.headers, body))
        if status == 200:
            self.server.events.append(event)
        self.send_response(status)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def receiving(port=0):
    """`status` decides each answer. `events` has those that were accepted, and `requests` every try."""
    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        server.url, server.status = f"http://127.0.0.1:{server.server_port}/hook", lambda _: 200
        server.events, server.requests = [], []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
