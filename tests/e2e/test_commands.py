import json
import os
import socket
import subprocess

import pytest

from offscript.cli.serve import WINDOW
from offscript.starters import starter_log, starter_set
from tests.support.offscript import COMMAND, environment, invoke, offscript
from tests.support.processes import free_port
from tests.support.traffic import renamed, turn_events, write_lines


def test_a_starter_set_repeats_nothing_from_its_reference(clinic):
    openings = {c.turns[:4] for c in clinic.reference}
    assert not any(c.turns[:4] in openings for c in clinic.healthy + clinic.forked)


def test_the_demo_replays_nothing_from_its_reference():
    shop = starter_set("shop_support")
    logs = [shop.reference, shop.healthy, shop.forked]
    logs += [starter_log("shop_support", name) for name in ("reworded", "overpaid")]
    assert len({c.turns for log in logs for c in log}) == sum(map(len, logs))
    # The demo waits for full windows.
    assert all(len(log) % WINDOW == 0 for log in logs[1:])


def test_build_then_check_gives_each_exit_status(clinic, tmp_path):
    reference = tmp_path / "clinic.reference"
    correct = write_lines(tmp_path / "correct.jsonl", clinic.reference)
    # In a process of its own, since cached vectors would leave no progress to show.
    built = offscript("reference", "build", correct, "--name", "clinic_appointment", "--out", reference)
    assert built.returncode == 0, built.stderr
    assert "Embedding turns" in built.stderr

    def check(conversations, *flags):
        live = write_lines(tmp_path / "live.jsonl", conversations)
        result = invoke("check", live, "--reference", reference, "--json", *flags)
        return result.returncode, json.loads(result.stdout)

    status, healthy = check(clinic.healthy)
    assert (status, healthy["changes"]) == (0, [])
    assert healthy["flowkl"] < healthy["threshold"]
    status, forked = check(clinic.forked)
    assert status == 1
    assert forked["flowkl"] > forked["threshold"]
    assert check(clinic.forked[:3])[0] == 3
    assert check(clinic.forked, "--threshold", 50)[1]["threshold"] == 50


def test_a_mistake_ends_the_process_with_one_sentence_and_status_2(tmp_path):
    result = offscript("convert", "absent.jsonl", cwd=tmp_path)
    (line,) = result.stderr.splitlines()
    assert (result.returncode, "absent.jsonl: No such file" in line) == (2, True)


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_reader_that_has_gone_is_not_taken_for_drift(flags, clinic, tmp_path):
    (rules := tmp_path / "rules.yml").write_text("[{name: kept, step: erase, never: true}]")
    command = [*COMMAND, "check", write_lines(tmp_path / "log", clinic.healthy[:1]), "--rules", rules, *flags]
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as closed:
        result = subprocess.run(command, stdout=closed, stderr=subprocess.PIPE, env=environment())
    assert (result.returncode, result.stderr) == (141, b"")


def test_convert_assembles_turns_and_names_what_it_rejects(clinic, tmp_path):
    conversations = renamed(clinic.healthy[:4], "c")
    log = write_lines(
        tmp_path / "log.jsonl", [{"role": "user", "text": "Hi"}, *turn_events(conversations)[::-1]]
    )
    result = invoke("convert", log)
    assert result.returncode == 0
    converted = sorted(map(json.loads, result.stdout.splitlines()), key=lambda c: c["conversation_id"])
    assert converted == [conversation.as_json() for conversation in conversations]
    assert "log.jsonl, line 1: a turn has no conversation_id" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("reference build few.jsonl --name x --out x.ref", "at least 20 dialogues"),
        ("reference build few.jsonl --name x --out few.jsonl", "would replace your dialogues"),
        (
            "reference build few.jsonl --name x --out x.ref --encoder ./absent",
            "folder ./absent does not exist",
        ),
        ("evaluate empty.jsonl --donors few.jsonl --html few.jsonl", "would replace your dialogues"),
        ("reference build few.jsonl --name x --out x.ref --agent-version 9", "has the agent version '9'"),
        ("convert absent.jsonl", "absent.jsonl: No such file"),
        ("convert empty.jsonl", "Found no conversation in empty.jsonl"),
        ("check few.jsonl --reference few.jsonl", "not a reference file"),
        ("serve --window 3", "The setting window is wrong"),
        ("serve --kafka 127.0.0.1:1", "--kafka and --topic go together"),
        ("serve --database mysql://user:hunter2@127.0.0.1/x", "must be sqlite:///FILE or postgresql://"),
        ("serve --database postgresql://user:hunter2@127.0.0.1:{closed}/x", "Cannot use the database"),
        ("serve --database sqlite:///few.jsonl", "not a database"),
        ("serve --port {taken}", "Address already in use"),
    ],
)
def test_a_mistake_gets_one_sentence(arguments, expected, clinic, tmp_path):
    write_lines(tmp_path / "few.jsonl", clinic.healthy[:5])
    write_lines(tmp_path / "empty.jsonl", [])
    with socket.create_server(("127.0.0.1", 0)) as taken:
        filled = arguments.format(taken=taken.getsockname()[1], closed=free_port())
        result = invoke(*filled.split(), cwd=tmp_path, log_level="error")
    assert result.returncode == 2
    (line,) = result.stderr.splitlines()
    assert expected in line
    assert "hunter2" not in line
