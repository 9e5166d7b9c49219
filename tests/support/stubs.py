"""A small HTTP server on loopback, in place of a service that cannot run here."""

import json
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.processes import program


def self_signed(folder, host="IP:127.0.0.1", password=None):
    """The files of a new certificate and its key."""
    folder.mkdir(exist_ok=True)
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    request = ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-days", "2"]
    request += ["-subj", f"/CN={folder.name}", "-addext", f"subjectAltName={host}"]
    request += [
        "-keyout",
        key,
        "-out",
        certificate,
        *(["-passout", f"pass:{password}"] if password else ["-nodes"]),
    ]
    subprocess.run([program("openssl", package="openssl"), *request], check=True, capture_output=True)
    return certificate, key


def server_tls(certificate, key, client=None):
    """With `client`, it demands that certificate."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=client)
    context.load_cert_chain(certificate, key)
    context.verify_mode = ssl.CERT_REQUIRED if client else ssl.CERT_NONE
    return context


@contextmanager
def answering(answer, tls=None):
    """`answer(path, headers, body)` gives a status, and JSON or bytes. Yields the server's address."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            status, data = answer(self.path, self.headers, body)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(data if isinstance(data, bytes) else json.dumps(data).encode())

        def do_POST(self):
            self.do_GET()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
