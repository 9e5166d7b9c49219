"""In-house shapes through a mapping, and the mapping that `inspect` proposes for each."""

import json

import pytest
import yaml
from typer.testing import CliRunner

from offscript.cli import app
from offscript_consumers.formats.mapping import LogMapping
from tests.support.samples import read, script
from tests.support.traffic import write_lines

ASKED, ANSWERED = "I need a room", "Certainly, for which night would that be?"
SAID = f"u:{ASKED} | a:{ANSWERED}"
PAIRS = [["Kunde", ASKED], ["Empfang", ANSWERED]]
LISTED = [{"who": "user", "body": ASKED}, {"who": "bot", "body": ANSWERED}]
ROLES = {"Kunde": "user", "Empfang": "agent"}
SHAPES = {
    "a turn a record": (
        [{"ticket": {"no": 7}, "from": {"kind": who}, "body": text, "sent": 1.8e9} for who, text in PAIRS],
        {"conversation_id": "ticket.no", "role": "from.kind", "text": "body", "roles": ROLES},
    ),
    "both sides in a record": (
        [{"callId": "7", "question": ASKED, "result": {"reply": ANSWERED}}],
        {"conversation_id": "callId", "user_text": "question", "agent_text": "result.reply"},
    ),
    "JSON in a string": (
        [{"case": "7", "payload": json.dumps({"lines": LISTED})}],
        {"conversation_id": "case", "turns": "payload.lines", "role": "who", "text": "body"},
    ),
    "pairs": (
        [{"case": "7", "lines": PAIRS}],
        {"conversation_id": "case", "turns": "lines", "role": "[0]", "text": "[1]", "roles": ROLES},
    ),
    "an unknown role": (
        [
            {"conversation_id": "7", "role": "user", "text": ASKED},
            {"conversation_id": "7", "role": "receptionist", "text": ANSWERED},
        ],
        {"roles": {"receptionist": "agent"}},
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_mapping_reads_the_shape(shape):
    records, mapping = SHAPES[shape]
    assert script(records, **mapping) == [SAID]


@pytest.mark.parametrize("shape", SHAPES)
def test_inspect_proposes_a_mapping_that_reads_it(shape, tmp_path):
    records, _ = SHAPES[shape]
    shown = (
        CliRunner()
        .invoke(app, ["inspect", "--show", "0", str(write_lines(tmp_path / "log", records))])
        .stdout
    )
    mapping = yaml.safe_load(shown[shown.index("mapping:\n") :])["mapping"]
    assert script(records, **mapping) == [SAID]
    assert read(records, **mapping)[0][0].conversation_id == "7"


def test_jmespath_reaches_nested_lists_and_filters_them():
    record = {"case": "7", "pages": [{"lines": [line, {"who": "note", "hidden": True}]} for line in LISTED]}
    paths = {"turns": "pages[].lines[?!hidden]", "role": "who", "text": "body"}
    assert script([record], conversation_id="case", **paths) == [SAID]


def test_repeated_snapshots_are_one_conversation():
    records = [{"case": "7", "lines": LISTED[:count]} for count in (1, 2)]
    paths = {"turns": "lines", "role": "who", "text": "body"}
    assert script(records, conversation_id="case", holds="snapshot", **paths) == [SAID]


def test_an_error_names_the_path_that_failed():
    records, mapping = SHAPES["a turn a record"]
    assert (
        "mapping.text ('bdoy') finds nothing"
        in read(records, **mapping | {"text": "bdoy"})[1].first_rejects[0]
    )
    with pytest.raises(ValueError, match=r"the path of turns, 'pages\[\?', is not JMESPath"):
        LogMapping(turns="pages[?")


def test_a_conversation_with_a_rejected_record_is_converted_but_not_judged(tmp_path):
    records, _ = SHAPES["an unknown role"]
    assert read(records)[1].skipped == {"conversations with rejected records": 1}
    converted = CliRunner().invoke(app, ["convert", str(write_lines(tmp_path / "log", records))])
    assert json.loads(converted.stdout)["turns"] == [{"role": "user", "text": ASKED}]


@pytest.mark.parametrize(("field", "key"), [("turns", "text"), ("messages", "content")])
def test_a_turn_whose_text_is_null_is_counted(field, key):
    record = {"conversation_id": "7", field: [{"role": "user", key: None}, {"role": "agent", key: ANSWERED}]}
    assert script([record]) == [f"a:{ANSWERED}"]
    assert read([record])[1].unknown_parts == {"null_text": 1}


def test_a_null_text_does_not_hide_the_content_beside_it():
    assert script([{"conversation_id": "7", "role": "user", "text": None, "content": "Hi"}]) == ["u:Hi"]


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"turns": [{"role": "system", "text": "Be kind"}]}, "absent, empty or only prompts"),
        ({"role": "tool", "text": "ok"}, "only tools' results"),
        ({"end": True}, "an id, an end or labels"),
    ],
)
def test_a_conversation_without_turns_names_its_cause(record, cause):
    (skipped,) = read([{"conversation_id": "7", **record}])[1].skipped
    assert skipped.startswith("conversations without turns")
    assert cause in skipped


USER, BOT = LISTED
LOSSES = {
    "a nested call": ([USER, BOT | {"did": {"op": "book"}}], "did.op"),
    "a list of calls": ([USER, BOT | {"steps": [{"op": "book"}]}], "steps[].op"),
    "a call without speech": ([USER, BOT, {"who": "bot", "body": None, "op": "book"}], "op"),
    "a result without a call": ([USER, BOT, {"who": "tool", "body": "done"}], "body"),
    "a third speaker": ([USER, {"who": "crm", "body": "Room 7 is free"}, BOT], "the role crm"),
    "a call marked by a type": ([USER, {"who": "bot", "type": "tool_use", "body": "book"}], "type"),
    "a call as speech": ([USER, {"who": "bot", "body": "book(room=7)"}], "would be read as speech"),
    "speech in two fields": ([USER, BOT, {"who": "bot", "spoken": "Okay"}], "spoken"),
    "an agent called system": ([USER, BOT | {"who": "system"}], "the agent's turns"),
    "arguments": ([USER, BOT, {"who": "tool_call", "body": "book", "with": {"room": 7}}], "with.room"),
    "a failure": ([USER, BOT, {"who": "tool_call", "body": "book", "ok": False}], "ok"),
}
CALL = {"id": "c1", "type": "function", "function": {"name": "book", "arguments": '{"room": 7}'}}
NO_LOSSES = {
    "labels": [USER | {"confidence": 0.9}, BOT | {"model": "m-1", "usage": {"output_tokens": 4}}],
    "a prompt": [{"who": "system", "body": "You are a kind receptionist."}, USER, BOT],
    "a call": [USER, BOT | {"tool_calls": [CALL]}, {"who": "tool", "tool_call_id": "c1", "body": "done"}],
}


def inspected(lines, is_whole, folder, *options):
    records = [{"case": "7", "lines": lines}] if is_whole else [{"case": "7", **line} for line in lines]
    return CliRunner().invoke(app, ["inspect", *options, str(write_lines(folder / "log", records))]).stdout


@pytest.mark.parametrize("is_whole", [True, False])
@pytest.mark.parametrize("loss", LOSSES)
def test_inspect_says_what_a_mapping_would_lose_and_proposes_none(loss, is_whole, tmp_path):
    lines, left = LOSSES[loss]
    found = json.loads(inspected(lines, is_whole, tmp_path, "--json"))
    assert found["proposed_mapping"] == {}
    assert any(path.endswith(left) for path in found["left_over"])


def test_inspect_prints_what_is_left_over(tmp_path):
    assert "'lines[].did.op'" in inspected(LOSSES["a nested call"][0], True, tmp_path)


@pytest.mark.parametrize("is_whole", [True, False])
@pytest.mark.parametrize("shape", NO_LOSSES)
def test_what_is_no_turn_or_is_read_does_not_prevent_a_proposal(shape, is_whole, tmp_path):
    found = json.loads(inspected(NO_LOSSES[shape], is_whole, tmp_path, "--json"))
    assert (found["proposed_mapping"]["text"], found["left_over"]) == ("body", [])
