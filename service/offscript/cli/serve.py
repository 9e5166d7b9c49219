"""`serve`, and the demo: a shop's agent that changes its words, makes false claims and breaks a rule."""

import json
import logging
import os
import socket
import sys
import tempfile
import time
import uuid
import webbrowser
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from random import Random
from typing import Annotated

import requests
from pydantic import SecretStr
from typer import Option

from offscript.bootstrap import open_for_command
from offscript.cli.console import heading, progress_bar, say
from offscript.cli.explanation import STYLES, say_explanation
from offscript.cli.logs import topic_to_write
from offscript.cli.options import EncoderName, Port, with_settings
from offscript.encoding.loading import load_encoder
from offscript.logs import configure_logging
from offscript.operations.incidents import IncidentView, Listing
from offscript.operations.monitoring import WindowView
from offscript.references.building import build_reference, save_reference, to_bytes
from offscript.service import Service, run_service
from offscript.settings import Settings, load_settings
from offscript.starters import StarterSet, starter_file, starter_log, starter_set
from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import OffscriptError
from offscript_consumers.sources.kafka.connection import publish

log = logging.getLogger(__name__)

WORKFLOW = "shop_support"
WINDOW, CUSTOMERS_SHOWN = 40, 5
PATIENCE_SECONDS = 120
BAR_WIDTH = 24
# For `demo-traffic`: whether version 1.1 is off script in each window of one round.
ROUND = (False, False, True, True, True, True, False, False, False)


@with_settings(
    "reference rules kafka topic database host port window threshold encoder allow_unauthenticated"
)
def serve(settings: Settings) -> None:
    configure_logging(settings.log_level, settings.log_format, settings.secrets)
    with run_service(settings) as service:
        fields = {"url": service.url, "database": service.parts.database}
        log.info("Serving at %(url)s with the database %(database)s.", fields)
        service.wait()


def demo(
    exit_after: Annotated[bool, Option("--exit", help="End after the replay instead of serving.")] = False,
    port: Port = None,
    encoder: EncoderName = None,
) -> None:
    configure_logging("ERROR")
    asked, dialogues = load_settings(port=port, encoder=encoder), starter_set(WORKFLOW)
    say(f"Learning how a shop's agent handles orders, from {len(dialogues.reference)} correct dialogues.")
    say("The first run downloads the encoder (90 MB).", style="dim")
    model = load_encoder(asked.encoder)
    with progress_bar("Embedding turns") as progress:
        reference = build_reference(dialogues.reference, encoder=model, name=WORKFLOW, progress=progress)

    with tempfile.TemporaryDirectory(prefix="offscript-demo-") as folder:
        save_reference(reference, file := Path(folder, "shop.reference"))
        # Defaults for the rest: variables meant for a real service must not point the demo at that service.
        settings = Settings.model_construct(
            port=asked.port if "port" in asked.model_fields_set or _is_free(asked.port) else 0,
            database=SecretStr(f"sqlite:///{folder}/demo.db"),
            reference=[file],
            rules=[starter_file(WORKFLOW, "rules.yml")],
            encoder=asked.encoder,
            window=WINDOW,
            grace_seconds=0.2,
            alert_hold_seconds=0,
        )
        with run_service(settings) as service:
            say(f"Offscript is running at {service.url}. None of the traffic below is in the reference.")
            _replay(service, dialogues)
            if not exit_after:
                page = f"{service.url}/?incident=1"
                heading(f"See the first incident at {page}, and the metrics at {service.url}/metrics.")
                say("Ctrl-C ends the demo.")
                # Without a desktop, `webbrowser` would start a text browser over the demo's output.
                has_desktop = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
                if has_desktop and sys.stdout.isatty():
                    webbrowser.open(page)
                service.wait()


@with_settings("kafka topic database")
def demo_traffic(
    settings: Settings,
    rate: Annotated[float, Option(min=0.01, help="Conversations a second, for each version.")] = 2,
    windows: Annotated[int | None, Option(min=1, help="Stop after this many.", show_default="never")] = None,
) -> None:
    target, dialogues = topic_to_write(settings), starter_set(WORKFLOW)
    with open_for_command(settings) as parts:
        parts.versions.offer(to_bytes(build_reference(dialogues.reference, name=WORKFLOW)), "demo.reference")

    def messages() -> Iterator[tuple[bytes, bytes]]:
        rng, run = Random(0), uuid.uuid4().hex[:6]
        for window, is_forked in enumerate(islice(cycle(ROUND), windows), 1):
            say(f"Window {window}: version 1.1 {'is off script' if is_forked else 'follows its procedure'}.")
            pools = {"1.0": dialogues.healthy, "1.1": dialogues.forked if is_forked else dialogues.healthy}
            for number in range(1, settings.window + 1):
                for version, pool in pools.items():
                    name = f"demo-{run}-{version}-{window}-{number}"
                    sent = rng.choice(pool).as_json() | {"conversation_id": name, "agent_version": version}
                    yield name.encode(), json.dumps(sent).encode()
                time.sleep(1 / rate)

    publish(settings.cluster, target, messages())


def _replay(service: Service, dialogues: StarterSet) -> None:
    """Send the acts. Show each window as it closes, and after each act whom a firing alert affects."""
    acts = {
        "1. The agent follows its procedure.": dialogues.healthy,
        "2. A new prompt changes its words, and nothing else.": starter_log(WORKFLOW, "reworded"),
        "3. It tells customers that they are refunded, and makes no refund.": dialogues.forked,
        "4. That is fixed, but it refunds more than some customers paid.": starter_log(WORKFLOW, "overpaid"),
    }
    sent, shown = 0, list[WindowView]()
    for title, log in acts.items():
        heading(title)
        for start in range(0, len(log), WINDOW):
            batch, sent = log[start : start + WINDOW], sent + WINDOW
            # An alert that fires early cuts a window in two.
            for window in _judged(service, batch, sent)[len(shown) :]:
                _show(window, was_alerting=bool(shown) and shown[-1].alerting)
                shown.append(window)
        for incident in (one for one in service.parts.incidents.latest(len(acts)) if not one.ending):
            _show_customers(service, incident)


def _judged(service: Service, batch: list[Conversation], conversations: int) -> list[WindowView]:
    """Send the batch. Returns every window, oldest first, once they hold this many conversations."""
    events = [conversation.as_json() | {"agent_version": "1.0"} for conversation in batch]
    with requests.Session() as http:
        # A proxy in the environment cannot reach our loopback address.
        http.trust_env = False
        http.post(f"{service.url}/v1/events", json=events).raise_for_status()
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        service.check()
        windows = service.parts.monitoring.windows(limit=conversations)
        if sum(window.verdict.conversations for window in windows) >= conversations:
            return windows[::-1]
        time.sleep(0.1)
    raise OffscriptError(f"No window closed within {PATIENCE_SECONDS} seconds.")


def _show(window: WindowView, *, was_alerting: bool) -> None:
    verdict = window.verdict
    tests = (verdict.flowkl, verdict.threshold), (verdict.step_shift, verdict.step_shift_threshold)
    # The bar is the test that is nearer its threshold, which sits a third of the way along.
    filled = min(BAR_WIDTH, round(BAR_WIDTH / 3 * max(value / limit for value, limit in tests)))
    bar = ("#" * filled).ljust(BAR_WIDTH, ".")
    say(
        f"   window {window.id:<2} {bar[: BAR_WIDTH // 3]}|{bar[BAR_WIDTH // 3 :]}  "
        f"FlowKL {verdict.flowkl:.2f}  step shift {verdict.step_shift:.2f}  {verdict.status}",
        style=STYLES[window.verdict.status],
    )
    if window.alerting and not was_alerting:
        say(f"   ALERT FIRING: ProcedureDrift, {WORKFLOW}", style="bold red")
        say_explanation(window.verdict, window.worst, indent="   ", most=1)
    elif was_alerting and not window.alerting:
        say(f"   Alert resolved: ProcedureDrift, {WORKFLOW}", style="bold green")


def _show_customers(service: Service, incident: IncidentView) -> None:
    if incident.rule:
        say(f"   ALERT FIRING: RuleBroken, {incident.rule}", style="bold red")
    say(f"   Incident {incident.id} lists {incident.affected} customers. The latest:", style="bold")
    for row in service.parts.incidents.page(Listing(incident.id), CUSTOMERS_SHOWN, None).conversations:
        say(f"     {row.metadata['customer']:18} {row.conversation_id}: {row.description}")


def _is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True
