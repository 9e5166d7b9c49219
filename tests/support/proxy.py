"""A reverse proxy on loopback that serves the service below a path, and nothing beside it."""

import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PREFIX = "/tools/offscript"


@contextmanager
def proxy(port):
    """Yields the service's address at the proxy, and a list of the requests that missed the prefix."""
    strays = []

    class Handler(BaseHTTPRequestHandler):
        def forward(self):
            if not self.path.startswith(f"{PREFIX}/"):
                strays.append(self.path)
                return self.send_error(404)
            # Over plain HTTP, a browser sends Sec-Fetch-Site to loopback alone.
            dropped = ("host", "sec-fetch-site")
            headers = {name: value for name, value in self.headers.items() if name.lower() not in dropped}
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            with closing(HTTPConnection("127.0.0.1", port)) as service:
                headers["X-Forwarded-Host"] = self.headers["host"]
                service.request(self.command, self.path.removeprefix(PREFIX), body, headers)
                answer = service.getresponse()
                self.send_response_only(answer.status)
                for name, value in answer.getheaders():
                    if name != "transfer-encoding":
                        self.send_header(name, value)
                self.end_headers()
                return self.wfile.write(answer.read())

        do_GET = do_POST = do_PUT = do_DELETE = forward

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listener.server_port}{PREFIX}", strays
        finally:
            listener.shutdown()
