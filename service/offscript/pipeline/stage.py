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


class Stage:
    """`step` returns whether it found work. An outage is retried; a bug stops every stage.

    While what `progress` returns keeps changing, a long step is not stuck.
    """

    def __init__(
        self,
        name: str,
        step: Callable[[], bool],
        stopping: threading.Event,
        progress: Callable[[], int] | None = None,
    ) -> None:
        self.name = name
        self._progress, self._last_progress = progress, 0
        self.crashed = False
        self._step, self._stopping = step, stopping
        self._outage: str | None = None
        self._stepped_at = time.monotonic()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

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
        if self._progress and (progress := self._progress()) != self._last_progress:
            self._last_progress, self._stepped_at = progress, time.monotonic()
        silence = time.monotonic() - self._stepped_at
        return f"It has been stuck for {silence:.0f} seconds." if silence > STALLED_SECONDS else None

    @property
    def problem(self) -> str | None:
        return self.failure or self._outage

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                pause = 0.0 if self._step() else IDLE_SECONDS
                self._report(None)
            except OffscriptError as error:
                pause = RETRY_SECONDS
                self._report(str(error))
            except Exception:
                log.exception("The %s stage met an unexpected error, so the service stops.", self.name)
                self.crashed = True
                self._stopping.set()
                return
            self._stepped_at = time.monotonic()
            self._stopping.wait(pause)

    def _report(self, outage: str | None) -> None:
        if outage is not None and outage != self._outage:
            log.warning("The %s stage is waiting. %s", self.name, outage)
        elif outage is None and self._outage is not None:
            log.info("The %s stage is working again.", self.name)
        self._outage = outage
