"""`fork` and `evaluate`: make faulty conversations, and measure how many are caught."""

import csv
import io
import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from random import Random
from typing import Annotated, Any

from typer import Argument, Option

from offscript.cli.console import heading, note, offer_json, percent, plural, progress_bar, say, table, warn
from offscript.cli.inputs import check_output, examples_in, text_in
from offscript.cli.options import EndpointUrl, Files, Html, MaxTokens, Model, Timeout, Workflow, with_settings
from offscript.display import charts
from offscript.display.rendering import render
from offscript.encoding.loading import load_encoder
from offscript.evaluation.datasets import CORRECT, FORK_TYPES, Example, Task, tasks_of
from offscript.evaluation.endpoint import model_at
from offscript.evaluation.forks import Splicer, planned_forks, prompted_fork, shared_words
from offscript.evaluation.trials import SHARES, Trials, figures, predictions, run_trials, splits_of
from offscript.notation import natural
from offscript.references.building import write_bytes
from offscript.settings import Settings
from offscript.starters import STARTER_WORKFLOWS, starter_set
from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import OffscriptError

# Unrelated workflows in one language share about half of their running words.
SAME_LANGUAGE_SHARE = 0.3
SPLICED_SOURCES = 30
_FILES = "Correct dialogues, with or without forks; or DialFork/dialfork."
_FORK = "A fork is a faulty conversation: it opens like a correct one, and then leaves the procedure."
_GUARD = "The guard flags single conversations. A flag pages nobody, so these are not the alert's rates."
# Each column of the table of measures: its heading, its figure and the figure's format.
_MEASURES = (
    ("set tau", "set_tau", ".2f"),
    ("pair tau", "pair_tau", ".2f"),
    ("guard score", "score", ".1f"),
    ("caught", "caught", ".0%"),
    ("correct flagged", "false_alarms", ".0%"),
    ("error in turns", "error_turns", ".1f"),
)

Donors = Annotated[list[Path] | None, Option(metavar="FILE", help="Another workflow's dialogues, to splice.")]
Seed = Annotated[int, Option(help="The same seed gives the same result.")]
Predictions = Annotated[Path | None, Option("--predictions", help="A folder for DialFork's evaluator.")]


@with_settings("encoding")
def fork(
    settings: Settings,
    files: Files,
    out: Annotated[Path, Option(help="JSON Lines. A run that was interrupted goes on from here.")],
    sources: Annotated[int | None, Option(min=1, help="Fork only this many of each workflow.")] = None,
    workflow: Workflow = None,
    donors: Donors = None,
    endpoint: EndpointUrl = None,
    model: Model = None,
    prompt: Annotated[Path | None, Option(metavar="FILE", help="Your agent's system prompt.")] = None,
    timeout: Timeout = 120,
    retries: Annotated[int, Option(min=0)] = 5,
    max_tokens: MaxTokens = 200,
    seed: Seed = 0,
) -> None:
    chat = model_at(endpoint, model, timeout, retries, max_tokens)
    if donors if chat else prompt:
        raise OffscriptError("--prompt goes with --endpoint and --model, and --donors with splicing.")
    check_output(out, [*files, *(donors or [])])
    tasks, offered = _tasks(files, donors, workflow, settings)
    if not (tasks := [task for task in tasks if task.correct]):
        raise OffscriptError("Found no finished, correct dialogue with an agent's turn to fork.")
    maker = f"{'splicing' if model is None else f'the model {model}'}, seed {seed}"
    done, written = _resume(out, maker), 0
    prompted = chat and partial(prompted_fork, chat, seed, (prompt and text_in(prompt).strip()) or None)
    wanted = []
    for task in tasks:
        make = prompted or Splicer(task.correct, _donors(task, offered), seed).fork
        chosen = Random(seed).sample(task.correct, len(task.correct))[:sources]
        plans = (plan for source in chosen for plan in planned_forks(source))
        wanted += [
            (make, p) for p in plans if (p.conversation.workflow, p.conversation.conversation_id) not in done
        ]
    try:
        with progress_bar("Forking") as progress:
            for number, (make, plan) in enumerate(wanted, 1):
                if made := make(plan):
                    _append(out, maker, *made)
                    written += 1
                if chat:
                    progress(number, len(wanted))
    except (OffscriptError, OSError, KeyboardInterrupt):
        if done or written:
            note(f"Kept {plural(len(done) + written, 'fork')}; the same command goes on from there.")
        raise
    kept = f", beside {len(done):,} that it already held" if done else ""
    say(f"Wrote {plural(written, 'fork')} to {out}{kept}.")


def _resume(path: Path, maker: str) -> set[tuple[str | None, str]]:
    """The workflow and id of each fork that the file has. An interruption's half line is removed."""
    with suppress(AttributeError, LookupError, TypeError, ValueError):
        *lines, unfinished = (path.read_bytes() if path.exists() else b"").split(b"\n")
        rows = [json.loads(line) for line in lines]
        if b'{"made_by"'.startswith(unfinished[:10]) and all(row["made_by"] == maker for row in rows):
            if unfinished:
                os.truncate(path, path.stat().st_size - len(unfinished))
            return {(row.get("workflow"), row["conversation_id"]) for row in rows}
    raise OffscriptError(f"{path} holds something other than forks by {maker}: choose another --out.")


def _append(path: Path, maker: str, made: Example, variant: str) -> None:
    row = {"made_by": maker, "source": made.source, "type": made.type, "k": made.position, "variant": variant}
    row |= {"fork_turn_index": made.turn, **made.conversation.as_json()}
    with path.open("ab") as file:
        file.write(json.dumps(row, ensure_ascii=False).encode() + b"\n")


def _tasks(
    files: list[Path], donors: list[Path] | None, workflow: str | None, settings: Settings
) -> tuple[list[Task], list[Task]]:
    """The workflow's task, or without a workflow every task, and the tasks that may be donors."""
    every = tasks_of(examples_in(files, settings))
    if chosen := [task for task in every if workflow in (None, task.name)]:
        return chosen, tasks_of(examples_in(donors, settings)) if donors else every
    raise OffscriptError(f"No dialogue has the workflow {workflow!r}; found {[t.name for t in every][:30]}.")


def _donors(task: Task, offered: Sequence[Task]) -> list[Conversation]:
    """The other tasks' dialogues, or else a starter set."""
    if others := [dialogue for other in offered if other is not task for dialogue in other.correct]:
        return others
    # Only in the task's language, since a switch of language is far easier to catch than a fork.
    starters = {name: starter_set(name).reference for name in STARTER_WORKFLOWS}
    share, name = min((shared_words(task.correct, dialogues), name) for name, dialogues in starters.items())
    if share >= SAME_LANGUAGE_SHARE:
        note(f"WIC, GR and CSC forks borrow from the starter workflow {name}; --donors FILE gives another.")
        return starters[name]
    warn(
        "With one workflow, the WIC, GR and CSC forks are spliced from its own least usual turns, "
        "and are subtler than real ones. --donors FILE adds another workflow in the same language."
    )
    return []


@with_settings("window encoder encoding json")
def evaluate(
    settings: Settings,
    files: Annotated[list[Path], Argument(metavar="FILE...", help=_FILES)],
    html: Html = None,
    folder: Predictions = None,
    workflow: Workflow = None,
    donors: Donors = None,
    splits: Annotated[int, Option(min=1, help="Random halvings, where the data has no split.")] = 3,
    seed: Seed = 0,
) -> None:
    check_output(html, [*files, *(donors or [])])
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
    tasks, offered = _tasks(files, donors, workflow, settings)
    unforked = [task for task in tasks if not task.forks]
    for task in unforked:
        # Sources and spliced turns come from the held-out side, so that the reference has seen neither.
        _, held_out = splits_of(task, 1, seed)[0]
        sources = held_out[: min(SPLICED_SOURCES, max(1, len(held_out) // 2))]
        splice = Splicer(sources, _donors(task, offered), seed).fork
        task.forks = [made[0] for source in sources for made in map(splice, planned_forks(source)) if made]
    # Before any embedding, so that a workflow with too few dialogues fails at once.
    halves = [splits_of(task, splits, seed) for task in tasks]
    model, trials = load_encoder(settings.encoder), []
    for number, (task, own) in enumerate(zip(tasks, halves, strict=True), 1):
        with progress_bar(f"Embedding workflow {number} of {len(tasks)}") as progress:
            trials.append(run_trials(task, own, model, progress, settings))
    result = {
        "encoder": model.name,
        "window": settings.window,
        "fire_after_windows": settings.fire_after_windows,
        "sequential_alert": settings.alert_rule.sequential_alert,
        "spliced": [task.name for task in unforked],
        **figures(trials),
        "workflows": {t.task.name: figures([t]) for t in sorted(trials, key=lambda t: natural(t.task.name))},
    }
    if html is not None:
        write_bytes(html, _as_html(result, trials).encode())
    if folder is not None:
        for name, rows in predictions(trials).items():
            csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
            write_bytes(folder / name, text.getvalue().encode())
        note(f"Wrote task1.csv, task2.csv and task3.csv to {folder}.")
        if not all(task.train for task in tasks):
            warn("The data has no train split, so task3.csv is for random halves, not for DialFork's test.")
    offer_json(result)
    _say(result)


def _paging(result: Mapping[str, Any]) -> str:
    count = result["fire_after_windows"]
    needs = "One drifted window fires the alert" if count == 1 else f"An alert needs {count} in a row"
    return needs + (", though overwhelming evidence fires it sooner." if result["sequential_alert"] else ".")


def _say(result: Mapping[str, Any]) -> None:
    sizes = "{dialogues:,} correct dialogues, {reference_dialogues:,} as the reference, and {forks:,} forks."
    say(sizes.format_map(result))
    say(_FORK)
    heading(f"Windows of {result['window']} that drift, by their share of forks:")
    rows = [[kind, FORK_TYPES[kind], *map(percent, at.values())] for kind, at in result["detection"].items()]
    table(["fork", "", *map(percent, SHARES)], rows)
    say(f"Healthy windows that drift: {result['false_alarms']:.1%}. {_paging(result)}")
    heading("DialFork's measures:")
    mean, rows = {"(mean)": result} if len(result["workflows"]) > 1 else {}, []
    for name, row in (result["workflows"] | mean).items():
        values = row | row["guard"]
        rows.append([name, *(None if values[k] is None else format(values[k], f) for _, k, f in _MEASURES)])
    table(["workflow", *(title for title, _, _ in _MEASURES)], rows)
    say(_GUARD)


def _as_html(result: Mapping[str, Any], trials: Sequence[Trials]) -> str:
    detection = {kind: [result["false_alarms"], *at.values()] for kind, at in result["detection"].items()}
    surprises = {
        kind: [round(score.surprise, 2) for task in trials for one, score in task.guarded if one.type == kind]
        for kind in (CORRECT, *FORK_TYPES)
    }
    return render(
        "evaluation.html",
        result=result,
        types=FORK_TYPES,
        words={"fork": _FORK, "guard": _GUARD, "paging": _paging(result)},
        shares=SHARES,
        detection=charts.lines((0, *SHARES), detection, "Share of forks in the window", "Windows that drift"),
        surprises=charts.boxes(surprises, "Surprise"),
    )
