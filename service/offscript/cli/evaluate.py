"""`evaluate`."""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from offscript.cli import options
from offscript.cli.console import note, progress_bar, say
from offscript.cli.inputs import check_output
from offscript.cli.tasks import donors_for, one_workflow, tasks_in
from offscript.encoding.loading import load_encoder
from offscript.evaluation.examples import FORK_TYPES
from offscript.evaluation.measures import figures, predictions
from offscript.evaluation.splicing import Splicer
from offscript.evaluation.trials import SHARES, Rules, Trials, run_trials, splits_of
from offscript.ordering import natural
from offscript.references.files import write_bytes
from offscript.settings import load_settings
from offscript_consumers.errors import OffscriptError

SPLICED_SOURCES = 30
_FORK = "A fork is a faulty conversation: it opens like a correct one, and then leaves the procedure."
_GUARD = "The guard flags single conversations. A flag pages nobody, so these are not the alert's rates."


def evaluate(
    files: Annotated[
        list[Path],
        Argument(
            metavar="FILE...",
            help="Correct dialogues, with or without forks; or DialFork/dialfork.",
            show_default=False,
        ),
    ],
    html: options.Html = None,
    as_json: options.AsJson = False,
    predictions_to: Annotated[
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
    if predictions_to is not None:
        _make_folder(predictions_to)
    every = tasks_in(files, settings.mapping)
    tasks = one_workflow(every, workflow)
    unforked = [task for task in tasks if not task.forks]
    for task, others in zip(unforked, donors_for(unforked, every, donors, settings.mapping), strict=True):
        # Sources and spliced turns come from the held-out side, so that the reference has seen neither.
        _, held_out = splits_of(task, 1, seed)[0]
        sources = held_out[: min(SPLICED_SOURCES, max(1, len(held_out) // 2))]
        splicer = Splicer(sources, others, seed)
        task.forks = [fork for source in sources for fork in splicer.forks(source)]
    halves = [splits_of(task, splits, seed) for task in tasks]

    rules = Rules(settings.window, settings.strictness, settings.conversation_false_alarm_rate)
    model, trials = load_encoder(settings.encoder), []
    for number, (task, own) in enumerate(zip(tasks, halves, strict=True), 1):
        with progress_bar(f"Embedding workflow {number} of {len(tasks)}") as progress:
            trials.append(run_trials(task, own, rules, model, progress))
    result = {
        "encoder": model.name,
        "window": settings.window,
        "fire_after_windows": settings.fire_after_windows,
        "sequential_alert": settings.watch.sequential,
        "spliced": [task.name for task in unforked],
        **figures(trials),
        "workflows": {
            own.task.name: figures([own]) for own in sorted(trials, key=lambda t: natural(t.task.name))
        },
    }
    if html is not None:
        write_bytes(html, _as_html(result, trials).encode())
    if predictions_to is not None:
        for name, rows in predictions(trials).items():
            csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
            write_bytes(predictions_to / name, text.getvalue().encode())
        note(f"Wrote task1.csv, task2.csv and task3.csv to {predictions_to}.")
        if not all(task.train for task in tasks):
            note(
                "The data has no train split, so task3.csv is for random halves and not for DialFork's test.",
                style="yellow",
            )
    if as_json:
        print(json.dumps(result))
    else:
        _say(result)


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OffscriptError(f"Cannot make the folder {folder}: {error.strerror}.") from None


def _shown(value: float | None, form: str, width: int) -> str:
    return ("-" if value is None else format(value, form)).rjust(width)


def _paging(result: Mapping[str, Any]) -> str:
    count = result["fire_after_windows"]
    needs = "One drifted window fires the alert" if count == 1 else f"An alert needs {count} in a row"
    return needs + (", though overwhelming evidence fires it sooner." if result["sequential_alert"] else ".")


def _say(result: Mapping[str, Any]) -> None:
    sizes = "{dialogues:,} correct dialogues, {reference_dialogues:,} as the reference, and {forks:,} forks."
    say(sizes.format_map(result))
    say(_FORK)
    say()
    say(f"Windows of {result['window']} that drift, by their share of forks:", style="bold")
    say(f"  {'':43}" + "".join(f"{share:6.0%}" for share in SHARES))
    for kind, meaning in FORK_TYPES.items():
        say(
            f"  {kind:6}{meaning:37}"
            + "".join(_shown(share, ".0%", 6) for share in result["detection"][kind].values())
        )
    say(f"  Healthy windows that drift: {result['false_alarms']:.1%}. {_paging(result)}")
    say()
    say("DialFork's measures:", style="bold")
    rows = result["workflows"] | ({"(mean)": result} if len(result["workflows"]) > 1 else {})
    width = max(len("workflow"), *map(len, rows))
    say(f"  {'workflow':{width}}  set tau  pair tau  guard score  caught  correct flagged  error in turns")
    for name, row in rows.items():
        guard = row["guard"]
        cells = [
            _shown(row["set_tau"], ".2f", 9),
            _shown(row["pair_tau"], ".2f", 10),
            _shown(guard["score"], ".1f", 13),
        ]
        cells += [
            _shown(guard["caught"], ".0%", 8),
            _shown(guard["false_alarms"], ".0%", 17),
            _shown(guard["error_turns"], ".1f", 16),
        ]
        say(f"  {name:{width}}{''.join(cells)}")
    say(f"  {_GUARD}")


def _as_html(result: Mapping[str, Any], trials: Sequence[Trials]) -> str:
    from offscript.display import charts
    from offscript.display.rendering import render

    detection = {
        kind: {0.0: result["false_alarms"], **dict(zip(SHARES, shares.values(), strict=True))}
        for kind, shares in result["detection"].items()
    }
    surprises: dict[str, list[float]] = {name: [] for name in ("Correct", *FORK_TYPES)}
    for one in (one for own in trials for one in own.guarded):
        surprises[one.fork.label.type if one.fork else "Correct"].append(round(one.score.surprise, 2))
    return render(
        "evaluation.html",
        result=result,
        types=FORK_TYPES,
        words={"fork": _FORK, "guard": _GUARD, "paging": _paging(result)},
        shares=SHARES,
        detection=charts.lines(detection, "Share of forks in the window", "Windows that drift"),
        surprises=charts.boxes(surprises, "Surprise"),
    )
