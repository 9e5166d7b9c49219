"""The running service in this process, which has the modules imported and the texts embedded."""

import gc
import sys
from contextlib import ExitStack

import httpx

from offscript.service import run_service
from offscript.settings import Settings
from tests.support.offscript import Server
from tests.support.traffic import json_lines


class LocalServer(Server):
    """Starts in a fraction of the time. Take a `Server` where the process or its log matters."""

    def __init__(self, folder, **settings):
        defaults = {"database": f"sqlite:///{folder}/offscript.db", "grace_seconds": 0, "port": 0}
        self._settings, self._running = Settings(**defaults | settings), ExitStack()

    def start(self):
        # The service tunes its interpreter, which here is shared with other tests.
        self._running.callback(gc.unfreeze)
        self._running.callback(gc.set_threshold, *gc.get_threshold())
        self._running.callback(sys.setswitchinterval, sys.getswitchinterval())
        self.service = self._running.enter_context(run_service(self._settings))
        self.url, self.port = self.service.url, self.service.parts.settings.port
        self.http = self._running.enter_context(httpx.Client(base_url=self.url, timeout=60))
        if admin := self._settings.tokens.get("admin"):
            self.http.auth = ("", admin[0])
        return self

    def stop(self):
        with self._running:
            self.service.check()

    def send(self, records):
        self.http.post("/v1/events", content=json_lines(records)).raise_for_status()
