"""The running service: the pipeline and the HTTP server, started and stopped together."""

import ctypes
import gc
import ipaddress
import os
import platform
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import uvicorn

from offscript.bootstrap import Parts, open_pipeline
from offscript.settings import Settings
from offscript.web.app import create_app
from offscript_consumers.errors import OffscriptError

SHUTDOWN_SECONDS = 5
COLLECT_AFTER_OBJECTS = 50_000
SWITCH_SECONDS = 0.001
M_ARENA_MAX, MOST_ARENAS = -8, 1


@dataclass(frozen=True)
class Service:
    parts: Parts
    url: str

    def wait(self) -> None:
        """Serve until SIGINT or SIGTERM. Raises if a stage crashes."""
        # A handler that set the event itself could deadlock with the wait that it interrupts.
        signals: list[int] = []
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda received, _: signals.append(received))
        while not signals and not self.parts.stopping.wait(0.1):
            pass
        self.check()

    def check(self) -> None:
        for stage in self.parts.stages.values():
            if stage.crashed:
                raise OffscriptError(f"The {stage.name} stage met an unexpected error; the log has it.")


@contextmanager
def run_service(settings: Settings) -> Iterator[Service]:
    if not (settings.tokens or settings.allow_unauthenticated or _is_loopback(settings.host)):
        raise OffscriptError(
            f"Listening on {settings.host} would show conversations to the network: set a token such as "
            "OFFSCRIPT_ADMIN_TOKEN, or pass --allow-unauthenticated."
        )
    if platform.libc_ver()[0] == "glibc":
        # Each thread would get a heap of its own, and keep its largest batch's memory from the others.
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, MOST_ARENAS)
    with ExitStack() as running:
        # Links need the real port, if 0 was asked for.
        port = (listener := running.enter_context(_listen(settings.host, settings.port))).getsockname()[1]
        parts = running.enter_context(open_pipeline(settings.model_copy(update={"port": port})))
        app = create_app(parts)
        server = uvicorn.Server(
            uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=SHUTDOWN_SECONDS)
        )
        thread = threading.Thread(target=server.run, args=([listener],), name="http", daemon=True)
        # A batch makes many short-lived objects, and each collection would walk everything loaded so far.
        gc.freeze()
        gc.set_threshold(COLLECT_AFTER_OBJECTS)
        # A request waits this long for the interpreter whenever a busy stage holds it.
        sys.setswitchinterval(SWITCH_SECONDS)
        parts.scorer.recover()
        for stage in parts.stages.values():
            stage.start()
        thread.start()
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        try:
            yield Service(parts, f"http://{host}:{port}")
        finally:
            server.should_exit = True
            parts.stopping.set()
            thread.join(2 * SHUTDOWN_SECONDS)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise OffscriptError(
            f"Cannot listen on {host}:{port} ({cause}): choose another --port or --host."
        ) from None
    # Accepted sockets inherit this. Without it, a small answer waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
