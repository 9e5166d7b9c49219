"""The only wiring: which part is handed which others."""

import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from prometheus_client import CollectorRegistry

from offscript.operations.conversations import Conversations
from offscript.operations.feedback import Feedback
from offscript.operations.incidents import Incidents
from offscript.operations.learning import Learning
from offscript.operations.monitoring import Monitoring
from offscript.operations.overview import Overviews
from offscript.operations.rejects import Rejects
from offscript.operations.rules import DeclaredRules
from offscript.operations.search import Search
from offscript.operations.stored_comparison import Comparisons
from offscript.operations.versions import ReferenceVersions
from offscript.pipeline.check import RuleChecker
from offscript.pipeline.context import Counters
from offscript.pipeline.ingest import Ingest, KafkaIngest
from offscript.pipeline.judge import DriftAlerts, Judge
from offscript.pipeline.publish import Announcer, Publisher
from offscript.pipeline.refit import Refitter
from offscript.pipeline.score import Scorer
from offscript.pipeline.stage import Stage
from offscript.pipeline.upkeep import Sweeper, Uptime
from offscript.pipeline.watch import Watcher
from offscript.references.building import read_bytes
from offscript.rules.parsing import read_text
from offscript.settings import Settings
from offscript.store import backfills
from offscript.store.catalog import Catalog
from offscript.store.database import Database, existing_database
from offscript.views import as_json
from offscript_consumers.errors import OffscriptError
from offscript_consumers.sources.kafka.source import KafkaSource

log = logging.getLogger(__name__)

DRAIN_SECONDS = 20


class Parts:
    """The stages and the operations. Each route or command picks out what it needs."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self.database, self.catalog, self.settings = context = database, Catalog(database, settings), settings
        self.registry = CollectorRegistry()
        counters, checker, alerts = Counters(self.registry), RuleChecker(*context), DriftAlerts(*context)
        self.ingest = Ingest(*context, counters)
        self.watcher, self.scorer = Watcher(*context, counters), Scorer(*context, counters)
        self.judge = Judge(*context)
        self.uptime, self.sweeper = Uptime(*context), Sweeper(*context)
        self.monitoring, self.incidents = Monitoring(*context), Incidents(*context)
        self.conversations, self.rules = Conversations(*context, checker), DeclaredRules(*context, checker)
        self.feedback, self.rejects = Feedback(*context, alerts), Rejects(*context, self.ingest)
        self.versions, self.learning = ReferenceVersions(*context), Learning(*context)
        self.search = Search(*context)
        self.overviews = Overviews(*context, self.monitoring, self.feedback)
        self.comparisons = Comparisons(*context)
        self.stopping = threading.Event()
        announcer = Announcer(*context, lambda number: as_json(self.incidents.story(number)))
        steps = {"watch": self.watch, "score": self.score, "judge": self.judge.step}
        steps |= {"announce": announcer.step}
        steps |= {name: Publisher(*context, counters, name).step for name in settings.destinations}
        steps |= {"sweep": self.sweeper.step, "uptime": self.uptime.step, "watchdog": database.cut_if_hung}
        self.stages = {name: Stage(name, step, self.stopping) for name, step in steps.items()}

    def watch(self) -> bool:
        return self.watcher.step(self.stages["watch"].progress)

    def score(self) -> bool:
        # An outage that has just ended is recorded before any conversation counts as finished.
        self.uptime.step()
        return self.scorer.step(self.stages["score"].progress)


@contextmanager
def open_for_command(settings: Settings, *, may_create: bool = False) -> Iterator[Parts]:
    # A database that nobody named and that is not there is a command run in the wrong folder.
    may_create = may_create and "database" in settings.model_fields_set
    with existing_database(settings.database_url, may_create=may_create) as database:
        yield Parts(database, settings)


@contextmanager
def open_pipeline(settings: Settings) -> Iterator[Parts]:
    """Checks everything that can be wrong at start-up. The caller starts the stages."""
    files = {str(path): read_bytes(path) for path in settings.reference}
    rules = {str(path): read_text(path) for path in settings.rules}
    with ExitStack() as resources:
        database = resources.enter_context(closing(Database(settings.database_url)))
        database.migrate()
        backfills.run(database, settings)
        parts = Parts(database, settings)
        parts.rules.offer(rules)
        _load_references(parts, files)
        if settings.topic:
            # Unreadable TLS files fail the start, since waiting for the broker would not help.
            settings.cluster.tls()
            source = KafkaSource(
                settings.cluster,
                settings.topic,
                group=settings.kafka_group,
                installation=parts.ingest.installation,
                session_seconds=settings.kafka_session_timeout_seconds,
            )
            ingest = KafkaIngest(resources.enter_context(closing(source)), parts.ingest)
            parts.stages["ingest"] = Stage("ingest", ingest.step, parts.stopping)
        try:
            yield parts
        finally:
            # Each stage finishes its batch. A stage that is stuck may still be using the connections.
            parts.stopping.set()
            for stage in filter(Stage.is_alive, parts.stages.values()):
                stage.join(DRAIN_SECONDS)
            if any(stage.is_alive() for stage in parts.stages.values()):
                resources.pop_all()


def _load_references(parts: Parts, files: dict[str, bytes]) -> None:
    Refitter.of(parts.versions).run()
    for label, file in files.items():
        parts.versions.offer(file, label)
    active, rules = parts.catalog.refresh().active, parts.catalog.rules
    for reference in active.values():
        parts.catalog.get(reference)
    if not active and not rules:
        log.warning("There is no reference yet, so conversations wait unscored: see `offscript reference`.")
    elif active and parts.settings.default_workflow not in (None, *active, *rules):
        raise OffscriptError(f"The default_workflow must name a reference: {', '.join(sorted(active))}.")
