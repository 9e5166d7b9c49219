"""`evaluate`, and DialFork in its three forms."""

import csv
import json
import subprocess
import sys

import pytest
from playwright.sync_api import expect

import offscript
from offscript.cli.inputs import examples_in
from offscript.settings import Settings
from tests.support import dialfork
from tests.support.browser import browser_page
from tests.support.offscript import environment, invoke
from tests.support.offscript import offscript as run
from tests.support.traffic import write_lines

ROWS = dialfork.rows()


def test_parquet_json_lines_and_the_folder_tree_read_alike(tmp_path):
    forms = [
        dialfork.write_parquet(tmp_path / "test.parquet", ROWS),
        write_lines(tmp_path / "rows.jsonl", ROWS),
        dialfork.write_tree(tmp_path / "tree", ROWS),
    ]
    (examples,) = {frozenset(examples_in([form], Settings())) for form in forms}
    assert {(e.conversation.conversation_id, e.split, e.turn if e.source else None) for e in examples} == {
        (row["id"], row["task3_split"], row["fork_turn_index"]) for row in ROWS
    }
    one_task = examples_in([tmp_path / "tree/order_return"], Settings())
    assert set(one_task) == {e for e in examples if e.conversation.workflow == "order_return"}


def test_the_hub_s_name_finds_the_download_or_says_what_to_do(tmp_path):
    program = "from pathlib import Path; from offscript.cli.inputs import *;"
    program += "print(len(examples_in([Path('DialFork/dialfork')], Settings())))"
    cached = dialfork.write_hub_cache(tmp_path / "hub", ROWS)
    assert int(subprocess.check_output([sys.executable, "-c", program], env=environment() | cached)) == len(
        ROWS
    )
    absent = run("evaluate", "DialFork/dialfork", env=cached | {"HF_HUB_CACHE": str(tmp_path / "empty")})
    assert (absent.returncode, "fetch its Parquet files" in absent.stderr) == (2, True)


def test_an_empty_turn_keeps_its_place_and_a_wrong_label_is_named(tmp_path):
    fork = next(row for row in ROWS if row["kind"] == "fork")
    blank = {**fork, "turns": [{"speaker": "User", "text": " "}, *fork["turns"][1:]]}
    (example,) = examples_in([write_lines(tmp_path / "a.jsonl", [blank])], Settings())
    assert len(example.conversation.turns) == fork["num_turns"]
    shouted = {
        **fork,
        "turns": [{**turn, "speaker": f"{turn['speaker'].upper()}."} for turn in fork["turns"]],
    }
    assert examples_in([write_lines(tmp_path / "a.jsonl", [shouted])], Settings()) == examples_in(
        [write_lines(tmp_path / "b.jsonl", [fork])], Settings()
    )
    for change, words in (
        ({"fork_turn_index": 99}, "a fork needs"),
        ({"fork_position": float("inf")}, "a fork needs"),
        ({"turns": [{"role": "system", "text": "Be kind."}, *fork["turns"]]}, "prompts or tool results"),
    ):
        with pytest.raises(offscript.OffscriptError, match=f"b.jsonl, line 1: {words}"):
            examples_in([write_lines(tmp_path / "b.jsonl", [fork | change])], Settings())


def test_dialfork_s_split_is_respected_and_its_prediction_files_are_whole(tmp_path):
    data = dialfork.write_parquet(tmp_path / "test.parquet", ROWS)
    result = invoke("evaluate", data, "--json", "--window", 20, "--predictions", tmp_path / "out")
    assert result.returncode == 0, result.stderr
    figures = json.loads(result.stdout)["workflows"]
    assert {name: own["reference_dialogues"] for name, own in figures.items()} == {
        "clinic_appointment": 24,
        "order_return": 4,
    }
    sets, pairs, flags = (
        list(csv.reader((tmp_path / f"out/task{n}.csv").read_text().splitlines())) for n in (1, 2, 3)
    )
    forks = [row for row in ROWS if row["kind"] == "fork"]
    assert (sets[0], pairs[0], flags[0]) == (
        ["task", "hallucination_type", "fork_position", "distance"],
        ["id", "distance"],
        ["id", "predicted_turn_index"],
    )
    assert {tuple(row[:3]) for row in sets[1:]} == {
        (r["task"], r["hallucination_type_short"], str(r["fork_position"])) for r in forks
    }
    assert sorted(name for name, _ in pairs[1:]) == sorted(row["id"] for row in forks)
    assert sorted(name for name, _ in flags[1:]) == sorted(
        row["id"] for row in ROWS if row["task3_split"] == "test"
    )

    # `reference build` takes the same train dialogues, so its guard must give the same predictions.
    for task in figures:
        built = invoke("reference", "build", data, "--name", task, "--out", tmp_path / task)
        assert built.returncode == 0, built.stderr
        tested = [row for row in ROWS if (row["task"], row["task3_split"]) == (task, "test")]
        scores = offscript.load_reference(tmp_path / task).score({"turns": row["turns"]} for row in tested)
        assert [dict(flags)[row["id"]] for row in tested] == [
            "" if s.off_track_turn is None else str(s.off_track_turn) for s in scores
        ]
    by_id, fork = {row["id"]: row for row in ROWS}, forks[0]
    distance = offscript.flow_score(by_id[f"{fork['dialog_id']}-conformant"], fork)
    assert float(dict(pairs)[fork["id"]]) == pytest.approx(distance, abs=1e-5)


def test_correct_dialogues_alone_give_a_table_and_a_report(clinic, tmp_path):
    correct = write_lines(tmp_path / "correct.jsonl", clinic.reference + clinic.healthy[:20])
    result = invoke("evaluate", correct, "--splits", 1, "--html", tmp_path / "report.html")
    assert result.returncode == 0, result.stderr
    assert "borrow from the starter workflow order_return" in result.stderr
    lines = result.stdout.splitlines()
    assert lines[0] == "80 correct dialogues, 40 as the reference, and 320 forks."
    assert [line.split()[-1] for line in lines[5:9]] == ["100%"] * 4
    assert "Healthy windows that drift: 0.0%" in lines[9]
    with browser_page() as page:
        page.goto((tmp_path / "report.html").as_uri())
        expect(page.locator(".scatterlayer .trace")).to_have_count(4)
        expect(page.locator(".boxlayer .trace")).to_have_count(5)
