"""A TCP relay on loopback that can hang: it then accepts connections, and passes nothing on."""

import select
import socket
import threading
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer


@contextmanager
def relay(port):
    """Yields the relay's own port, and an event that is cleared to make it hang."""
    flowing = threading.Event()
    flowing.set()

    class Handler(BaseRequestHandler):
        def handle(self):
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as server:
                other = {self.request: server, server: self.request}
                for end in other:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                while data := (ready := select.select(list(other), [], [])[0][0]).recv(65_536):
                    flowing.wait()
                    other[ready].sendall(data)

    class Listener(ThreadingTCPServer):
        daemon_threads, request_queue_size = True, 100

    with Listener(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield listener.server_address[1], flowing
        finally:
            flowing.set()
            listener.shutdown()
