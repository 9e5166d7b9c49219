"""`demo`: healthy, forked and again healthy traffic through the real service."""

import json
import os
import random
import socket
import sys
import tempfile
import time
import urllib.request
import webbrowser
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import SecretStr
from typer import Option

from offscript.cli import options
from offscript.cli.console import progress_bar, say
from offscript.cli.explanation import STYLES, say_explanation
from offscript.encoding.loading import load_encoder
from offscript.logs import configure_logging
from offscript.references.building import build_reference
from offscript.references.files import save_reference
from offscript.settings import Settings, load_settings
from offscript.starters import starter_set
from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import OffscriptError

if TYPE_CHECKING:
    from offscript.service import Service

WORKFLOW = "clinic_appointment"
WINDOW = 40
WINDOWS_PER_ACT = 3
PATIENCE_SECONDS = 120
BAR_WIDTH = 24


def demo(
    exit_after: Annotated[bool, Option("--exit", help="End after the replay instead of serving.")] = False,
    port: options.Port = None,
    encoder: options.EncoderName = None,
) -> None:
    """Watch an alert fire and resolve, with no broker and no data of your own."""
    from offscript.service import run_service

    configure_logging("ERROR")
    asked, dialogues = load_settings(port=port, encoder=encoder), starter_set(WORKFLOW)
    say(f"Learning how a clinic books appointments, from {len(dialogues.reference)} correct dialogues.")
    say("The first run downloads the encoder (90 MB).", style="dim")
    model = load_encoder(asked.encoder)
    with progress_bar("Embedding turns") as progress:
        reference = build_reference(dialogues.reference, encoder=model, name=WORKFLOW, progress=progress)

    with tempfile.TemporaryDirectory(prefix="offscript-demo-") as folder:
        save_reference(reference, Path(folder, "clinic.reference"))
        # Only defaults and these: variables meant for a real service must not point the demo at it.
        settings = Settings.model_construct(
            port=asked.port if "port" in asked.model_fields_set or _is_free(asked.port) else 0,
            database=SecretStr(f"sqlite:///{folder}/demo.db"),
            reference=[Path(folder, "clinic.reference")],
            encoder=asked.encoder,
            window=WINDOW,
            grace_seconds=0.2,
            alert_hold_seconds=0,
        )
        with run_service(settings) as service:
            say(f"Offscript is running at {service.url}. None of the traffic below is in the reference.")
            replay = _Replay(service)
            replay.act("1. The agent follows its procedure.", dialogues.healthy)
            replay.act("2. The agent goes off script, though every turn stays polite.", dialogues.forked)
            replay.act("3. The fault is fixed.", dialogues.healthy)
            if not exit_after:
                say()
                page = f"{service.url}/?window={replay.last_drifted}"
                say(f"See what changed at {page}, and the metrics at {service.url}/metrics.", style="bold")
                say("Ctrl-C ends the demo.")
                if _has_a_desktop():
                    webbrowser.open(page)
                service.wait()


def turn_events(conversation: Conversation, name: str, version: str) -> list[dict[str, Any]]:
    labels = {"conversation_id": name, "workflow": WORKFLOW, "agent_version": version}
    last = len(conversation.turns) - 1
    return [
        {**labels, **turn.as_json(), "end": index == last} for index, turn in enumerate(conversation.turns)
    ]


class _Replay:
    def __init__(self, service: "Service") -> None:
        self._service = service
        self._random = random.Random(0)
        self._windows = self._shown = 0
        self._alerting = False
        self.last_drifted = 1

    def act(self, title: str, conversations: Sequence[Conversation]) -> None:
        say()
        say(title, style="bold")
        for _ in range(WINDOWS_PER_ACT):
            self._windows += 1
            chosen = enumerate(self._random.sample(conversations, WINDOW), 1)
            self._call(
                "/v1/events",
                [e for n, c in chosen for e in turn_events(c, f"demo-{self._windows}-{n}", "1.0")],
            )
            for window in self._new_windows():
                self._show(window)

    def _new_windows(self) -> list[dict[str, Any]]:
        """An alert that fires early cuts a window in two."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            windows = self._call("/v1/windows")["windows"][::-1]
            if sum(window["conversations"] for window in windows) >= self._windows * WINDOW:
                shown, self._shown = self._shown, len(windows)
                return list(windows[shown:])
            self._service.check()
            if time.monotonic() > deadline:
                raise OffscriptError(f"No window closed within {PATIENCE_SECONDS} seconds.")
            time.sleep(0.1)

    def _show(self, window: dict[str, Any]) -> None:
        if window["drifted"]:
            self.last_drifted = window["id"]
        # The threshold sits a third of the way along.
        filled = min(BAR_WIDTH, round(BAR_WIDTH / 3 * window["flowkl"] / window["threshold"]))
        bar = ("#" * filled).ljust(BAR_WIDTH, ".")
        say(
            f"   window {window['id']:<2} {bar[: BAR_WIDTH // 3]}|{bar[BAR_WIDTH // 3 :]}  "
            f"FlowKL {window['flowkl']:.2f}  threshold {window['threshold']:.2f}  {window['status']}",
            style=STYLES[window["status"]],
        )
        if window["alerting"] != self._alerting:
            self._alerting = window["alerting"]
            event, style = (
                ("ALERT FIRING", "bold red") if self._alerting else ("Alert resolved", "bold green")
            )
            say(f"   {event}: ProcedureDrift, {WORKFLOW}", style=style)
            if self._alerting:
                say_explanation(window, indent="   ", most=3)

    def _call(self, path: str, body: object = None) -> Any:
        request = urllib.request.Request(
            self._service.url + path, json.dumps(body).encode() if body else None
        )
        # A proxy in the environment cannot reach our loopback address.
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return json.load(response)


def _has_a_desktop() -> bool:
    """Without one, `webbrowser` would start a text browser over the demo's output."""
    has_display = sys.platform != "linux" or bool({"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys())
    return has_display and sys.stdout.isatty()


def _is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True
