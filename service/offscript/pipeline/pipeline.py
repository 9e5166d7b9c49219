"""The stages and what they share, wired together."""

import logging
import threading
from contextlib import ExitStack
from typing import Self

from prometheus_client import CollectorRegistry
from threadpoolctl import threadpool_limits

from offscript.pipeline.counters import Counters
from offscript.pipeline.curator import Curator
from offscript.pipeline.ingest import Ingest, KafkaIngest
from offscript.pipeline.judge import Judge
from offscript.pipeline.library import Library
from offscript.pipeline.score import Scorer
from offscript.pipeline.search import Search
from offscript.pipeline.stage import Stage
from offscript.pipeline.sweep import Sweeper
from offscript.references.files import read_bytes
from offscript.settings import Settings
from offscript.store import leases
from offscript.store.database import CONVERSATIONS, Database
from offscript_consumers.errors import OffscriptError
from offscript_consumers.sources.kafka.source import KafkaSource

log = logging.getLogger(__name__)

DRAIN_SECONDS = 20


class Pipeline:
    """Creating one checks everything that can be wrong at start-up; `start` then runs the stages."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.registry = CollectorRegistry()
        self.stopping = threading.Event()
        files = {str(path): read_bytes(path) for path in settings.reference}
        with ExitStack() as resources:
            self.database = Database(settings.database_url)
            resources.callback(self.database.close)
            self.database.migrate()
            self.library = Library(self.database, settings)
            self.curator = Curator(self.database, self.library)
            self.search = Search(self.database, self.library)
            self._load_references(files)
            counters = Counters(self.registry)
            self.ingest = Ingest(self.database, settings, counters)
            self.scorer = Scorer(self.database, self.library, settings, counters)
            self.judge = Judge(self.database, self.library, settings)
            self.sweeper = Sweeper(self.database, settings)
            steps = {"score": self.scorer.step, "judge": self.judge.step, "sweep": self.sweeper.step}
            if settings.kafka:
                source = KafkaSource(
                    settings.cluster,
                    settings.topic,
                    group=settings.kafka_group,
                    session_timeout_seconds=settings.kafka_session_timeout_seconds,
                )
                resources.callback(source.close)
                steps["ingest"] = KafkaIngest(source, self.ingest).step
            self.stages = [Stage(name, step, self.stopping) for name, step in steps.items()]
            self._resources = resources.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Each stage finishes the batch that it holds."""
        self.stopping.set()
        ended = [stage.join(DRAIN_SECONDS) for stage in self.stages]
        if all(ended):
            self._resources.close()

    def start(self) -> None:
        if self.database.is_sqlite:
            # SQLite serves one process, so any lease is left over from a crash.
            with self.database.write(CONVERSATIONS) as connection:
                leases.release_all(connection)
        # The matrices are small, and NumPy's spinning threads would take the cores from the encoder.
        threadpool_limits(1, "blas")
        for stage in self.stages:
            stage.start()

    def _load_references(self, files: dict[str, bytes]) -> None:
        for label, file in files.items():
            self.curator.offer(file, label)
        active = self.library.active()
        for reference in active.values():
            self.library.get(reference)
        if not active:
            log.warning(
                "There is no reference yet, so conversations wait unscored: see `offscript reference`."
            )
        elif self.settings.default_workflow not in (None, *active):
            raise OffscriptError(f"The default_workflow must name a reference: {', '.join(sorted(active))}.")
