"""The only wiring: which part is handed which others."""

import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from prometheus_client import CollectorRegistry

from offscript.operations.acceptance import Acceptance
from offscript.operations.conversations import Conversations
from offscript.operations.feedback import Feedback
from offscript.operations.incidents import Incidents
from offscript.operations.monitoring import Monitoring
from offscript.operations.overview import Overviews
from offscript.operations.rules import DeclaredRules
from offscript.operations.search import Search
from offscript.operations.stored_comparison import Comparisons
from offscript.operations.versions import ReferenceVersions
from offscript.pipeline.alerts import DriftAlerts
from offscript.pipeline.check import RuleChecker
from offscript.pipeline.counters import Counters
from offscript.pipeline.ingest import Ingest, KafkaIngest
from offscript.pipeline.judge import Judge
from offscript.pipeline.refit import Refitter
from offscript.pipeline.score import Scorer
from offscript.pipeline.stage import Stage
from offscript.pipeline.sweep import Sweeper
from offscript.pipeline.uptime import Uptime
from offscript.references.files import read_bytes
from offscript.rules.files import read_text
from offscript.settings import Settings
from offscript.store import backfills
from offscript.store.catalog import Catalog
from offscript.store.database import Database, existing_database
from offscript_consumers.errors import OffscriptError
from offscript_consumers.sources.kafka.source import KafkaSource

log = logging.getLogger(__name__)

DRAIN_SECONDS = 20


class Parts:
    """For the edges, which pick out what each route or command needs."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self.database, self.catalog, self.settings = context = database, Catalog(database, settings), settings
        self.monitoring, self.overviews = Monitoring(*context), Overviews(*context)
        self.incidents, self.conversations = Incidents(*context), Conversations(*context)
        self.versions, self.rules = ReferenceVersions(*context), DeclaredRules(*context)
        self.acceptance, self.feedback = Acceptance(*context), Feedback(*context)
        self.search, self.comparisons = Search(*context), Comparisons(*context)
        self.registry = CollectorRegistry()
        counters, checker = Counters(self.registry), RuleChecker(*context)
        self.ingest = Ingest(database, settings, counters)
        self.scorer = Scorer(database, self.catalog, checker, settings, counters)
        self.judge = Judge(DriftAlerts(*context), checker)
        self.uptime = Uptime(database, settings)
        self.sweeper = Sweeper(database, settings)

    def score(self) -> bool:
        # An outage that has just ended is recorded before any conversation counts as finished.
        self.uptime.step()
        return self.scorer.step()


@dataclass(frozen=True)
class Pipeline:
    parts: Parts
    stages: list[Stage]
    stopping: threading.Event


@contextmanager
def open_for_command(settings: Settings, *, may_create: bool = False) -> Iterator[Parts]:
    # A database that nobody named and that is not there is a command run in the wrong folder.
    may_create = may_create and "database" in settings.model_fields_set
    with existing_database(settings.database_url, may_create=may_create) as database:
        yield Parts(database, settings)


@contextmanager
def open_pipeline(settings: Settings) -> Iterator[Pipeline]:
    """Checks everything that can be wrong at start-up. The caller starts the stages."""
    files = {str(path): read_bytes(path) for path in settings.reference}
    rules = {str(path): read_text(path) for path in settings.rules}
    with ExitStack() as opening:
        database = opening.enter_context(closing(Database(settings.database_url)))
        database.migrate()
        backfills.run(database, settings)
        parts = Parts(database, settings)
        parts.rules.offer(rules)
        _load_references(parts, files)
        steps = {"score": parts.score, "judge": parts.judge.step, "sweep": parts.sweeper.step}
        steps["uptime"] = parts.uptime.step
        if settings.kafka:
            # No wait would mend these files.
            settings.cluster.tls()
            source = KafkaSource(
                settings.cluster,
                settings.topic,
                group=settings.kafka_group,
                installation=parts.ingest.installation,
                session_timeout_seconds=settings.kafka_session_timeout_seconds,
            )
            steps["ingest"] = KafkaIngest(opening.enter_context(closing(source)), parts.ingest).step
        resources = opening.pop_all()
    stopping, progress = threading.Event(), {"score": lambda: parts.scorer.progress}
    stages = [Stage(name, step, stopping, progress.get(name)) for name, step in steps.items()]
    try:
        yield Pipeline(parts, stages, stopping)
    finally:
        # Each stage finishes the batch that it holds. One that cannot may still be using the connections.
        stopping.set()
        if sum(stage.join(DRAIN_SECONDS) for stage in stages) == len(stages):
            resources.close()


def _load_references(parts: Parts, files: dict[str, bytes]) -> None:
    Refitter(parts.database, parts.catalog, parts.settings).run()
    for label, file in files.items():
        parts.versions.offer(file, label)
    active, rules = parts.catalog.refresh().active, parts.catalog.rules
    for reference in active.values():
        parts.catalog.get(reference)
    if not active and not rules:
        log.warning("There is no reference yet, so conversations wait unscored: see `offscript reference`.")
    elif active and parts.settings.default_workflow not in (None, *active, *rules):
        raise OffscriptError(f"The default_workflow must name a reference: {', '.join(sorted(active))}.")
