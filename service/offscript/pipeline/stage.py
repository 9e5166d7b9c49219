"""Run one step of the pipeline over and over, in its own thread."""

import logging
import threading
import time
from collections.abc import Callable

from offscript_consumers.errors import OffscriptError

log = logging.getLogger(__name__)

IDLE_SECONDS = 0.25
RETRY_SECONDS = 1.0
STALLED_SECONDS = 120.0


class Stage(threading.Thread):
    """An outage is retried; a bug stops every stage."""

    def __init__(self, name: str, step: Callable[[], bool], stopping: threading.Event) -> None:
        """`step` returns whether it found work."""
        super().__init__(name=name, daemon=True)
        self.step, self._stopping = step, stopping
        self._outage: str | None = None
        self._progressed_at = time.monotonic()
        self.crashed = False

    def progress(self) -> None:
        """A long step that keeps calling this is not stuck."""
        self._progressed_at = time.monotonic()

    @property
    def failure(self) -> str | None:
        """A problem that needs a restart."""
        if self.crashed:
            return "It stopped on an unexpected error; see the log."
        silence = time.monotonic() - self._progressed_at
        return f"It has been stuck for {silence:.0f} seconds." if silence > STALLED_SECONDS else None

    @property
    def problem(self) -> str | None:
        return self.failure or self._outage

    def run(self) -> None:
        while not self._stopping.is_set():
            self.progress()
            try:
                pause = 0.0 if self.step() else IDLE_SECONDS
                self._report(None)
            except OffscriptError as error:
                pause = RETRY_SECONDS
                self._report(str(error))
            except Exception:
                log.exception("The %s stage met an unexpected error, so the service stops.", self.name)
                self.crashed = True
                self._stopping.set()
                return
            self._stopping.wait(pause)

    def _report(self, outage: str | None) -> None:
        if outage is not None and outage != self._outage:
            log.warning("The %s stage is waiting. %s", self.name, outage)
        elif outage is None and self._outage is not None:
            log.info("The %s stage is working again.", self.name)
        self._outage = outage
