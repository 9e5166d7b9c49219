"""A backtest says what the service would have done."""

import json

from offscript.starters import starter_set
from tests.support.offscript import invoke
from tests.support.rig import on_sqlite
from tests.support.traffic import renamed, write_lines

FIGURES = ("conversations", "status", "alerting", "flowkl", "step_shift", "changes", "worst")


@on_sqlite
def test_the_same_log_gives_the_same_windows_and_alerts(
    new_rig, clinic, reference_file, returns_file, tmp_path
):
    own = renamed(
        [*clinic.healthy[:35], *clinic.forked[:45], *clinic.healthy],
        "c",
        workflow=None,
        agent="clinic_appointment",
    )
    other = renamed(starter_set("order_return").healthy, "r", workflow=None, agent="order_return")
    # A conversation a minute, with a night's pause that closes a window by age.
    log = [
        c.as_json() | {"timestamp": 1_770_000_000 + 60 * n + 40_000 * (n >= 33)} for n, c in enumerate(own)
    ]
    log += [c.as_json() | {"timestamp": log[-1]["timestamp"]} for c in other[:5]]

    rig = new_rig(reference=[reference_file, returns_file])
    for offset, record in enumerate(log):
        rig.deliver(0, [record], first_offset=offset, at=record["timestamp"])
    rig.settle()
    run = invoke(
        "backtest",
        write_lines(tmp_path / "log.jsonl", log),
        "--reference",
        reference_file,
        "--json",
        window=20,
    )
    replayed = json.loads(run.stdout)

    live, past = (
        [{name: w[name] for name in FIGURES} for w in own] for own in (rig.windows(), replayed["windows"])
    )
    # Only the service knows of marks.
    assert live == [w | {"changes": [change | {"mark": None} for change in w["changes"]]} for w in past]
    assert [w["conversations"] for w in live] == [20, 13, 20, 20, 20, 20, 20]
    assert [(a["fired_window"], a["resolved_window"]) for a in replayed["alerts"]] == [(3, 7)]
