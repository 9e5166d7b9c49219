"""`evaluate`."""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from offscript.cli import options
from offscript.cli.console import heading, note, percent, progress_bar, say, table, warn
from offscript.cli.fork import donors_for, one_workflow
from offscript.cli.inputs import check_output, examples_in
from offscript.display import charts
from offscript.display.rendering import render
from offscript.encoding.loading import load_encoder
from offscript.evaluation.examples import FORK_TYPES, tasks_of
from offscript.evaluation.measures import figures, predictions
from offscript.evaluation.splicing import Splicer
from offscript.evaluation.trials import CORRECT, SHARES, Trials, run_trials, splits_of
from offscript.ordering import natural
from offscript.references.files import write_bytes
from offscript.settings import load_settings
from offscript_consumers.errors import OffscriptError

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


def evaluate(
    files: Annotated[list[Path], Argument(metavar="FILE...", help=_FILES, show_default=False)],
    html: options.Html = None,
    as_json: options.AsJson = False,
    folder: Annotated[
        Path | None,
        Option("--predictions", metavar="FOLDER", help="Write the files for DialFork's evaluator."),
    ] = None,
    workflow: options.Workflow = None,
    donors: options.Donors = None,
    splits: Annotated[int, Option(min=1, help="Random halvings, where the data has no split.")] = 3,
    window: options.Window = None,
    seed: options.Seed = 0,
    encoder: options.EncoderName = None,
    config: options.Config = None,
    encoding: options.Encoding = None,
) -> None:
    """Measure what Offscript would catch on a workflow, and how often it would be wrong."""
    settings = load_settings(config, encoding=encoding, window=window, encoder=encoder)
    if html is not None:
        check_output(html, files)
    if folder is not None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise OffscriptError(f"Cannot make the folder {folder}: {error.strerror}.") from None
    every = tasks_of(examples_in(files, settings.mapping))
    tasks = one_workflow(every, workflow)
    unforked = [task for task in tasks if not task.forks]
    for task, others in zip(unforked, donors_for(unforked, every, donors, settings.mapping), strict=True):
        # Sources and spliced turns come from the held-out side, so that the reference has seen neither.
        _, held_out = splits_of(task, 1, seed)[0]
        sources = held_out[: min(SPLICED_SOURCES, max(1, len(held_out) // 2))]
        splicer = Splicer(sources, others, seed)
        task.forks = [fork for source in sources for fork in splicer.forks(source)]
    halves = {task.name: splits_of(task, splits, seed) for task in tasks}

    judging = settings.window, settings.strictness, settings.conversation_false_alarm_rate
    model, trials = load_encoder(settings.encoder), []
    for number, task in enumerate(tasks, 1):
        with progress_bar(f"Embedding workflow {number} of {len(tasks)}") as progress:
            trials.append(run_trials(task, halves[task.name], model, progress, *judging))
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
            warn(
                "The data has no train split, so task3.csv is for random halves and not for DialFork's test."
            )
    if as_json:
        print(json.dumps(result))
    else:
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
        kind: [round(guarded.score.surprise, 2) for task in trials for guarded in task.guarded[kind]]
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
