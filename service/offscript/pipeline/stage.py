"""Run one step of the pipeline over and over, in its own thread."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from offscript_consumers.errors import OffscriptError

log = logging.getLogger(__name__)

IDLE_SECONDS = 0.25
RETRY_SECONDS = 1.0
STALLED_SECONDS = 120.0


@dataclass(eq=False)
class Stage:
    """An outage is retried; a bug stops every stage."""

    name: str
    # Returns whether it found work.
    step: Callable[[], bool]
    stopping: threading.Event
    # While its result keeps changing, a long step is not stuck.
    progress: Callable[[], int] | None = None
    crashed: bool = False

    def __post_init__(self) -> None:
        self._outage: str | None = None
        self._last_progress, self._stepped_at = 0, time.monotonic()
        self._thread = threading.Thread(target=self._run, name=self.name, daemon=True)

    def start(self) -> None:
        self._stepped_at = time.monotonic()
        self._thread.start()

    def join(self, seconds: float) -> bool:
        """Whether the thread has ended."""
        if self._thread.is_alive():
            self._thread.join(seconds)
        return not self._thread.is_alive()

    @property
    def failure(self) -> str | None:
        """A problem that needs a restart."""
        if self.crashed:
            return "It stopped on an unexpected error; see the log."
        if self.progress and (progress := self.progress()) != self._last_progress:
            self._last_progress, self._stepped_at = progress, time.monotonic()
        silence = time.monotonic() - self._stepped_at
        return f"It has been stuck for {silence:.0f} seconds." if silence > STALLED_SECONDS else None

    @property
    def problem(self) -> str | None:
        return self.failure or self._outage

    def _run(self) -> None:
        while not self.stopping.is_set():
            try:
                pause = 0.0 if self.step() else IDLE_SECONDS
                self._report(None)
            except OffscriptError as error:
                pause = RETRY_SECONDS
                self._report(str(error))
            except Exception:
                log.exception("The %s stage met an unexpected error, so the service stops.", self.name)
                self.crashed = True
                self.stopping.set()
                return
            self._stepped_at = time.monotonic()
            self.stopping.wait(pause)

    def _report(self, outage: str | None) -> None:
        if outage is not None and outage != self._outage:
            log.warning("The %s stage is waiting. %s", self.name, outage)
        elif outage is None and self._outage is not None:
            log.info("The %s stage is working again.", self.name)
        self._outage = outage
