import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from offscript import OffscriptError
from offscript.evaluation.datasets import CORRECT, FORK_TYPES, POSITIONS, Example, sift
from offscript_consumers.events import Position, Record
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.sources.reading import Account, read_conversations

ROW = {
    "id": "7-GR-k2",
    "kind": "fork",
    "task": "weather",
    "dialog_id": 7,
    "task3_split": "test",
    "hallucination_type": "goal_replacement",
    "fork_position": 2,
    "fork_turn_index": 1,
    "turns": [{"speaker": "User", "text": "Hi"}, {"speaker": "System", "text": "Hello"}],
}
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-2, 5)
    | st.floats()
    | st.sampled_from(["", "_", "2", "wic", "é"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["text", "speaker"]), inner),
    max_leaves=3,
)


def read(row, account):
    record = Record(json.dumps(row).encode(), Position("rows", 1), "rows/1")
    labelled = []
    rest = sift([Path("rows")], lambda _: [record], LogMapping(), labelled)
    return [*map(Example, read_conversations(rest, LogMapping(), account)), *labelled]


def test_a_sound_row_gives_its_label():
    (example,) = read(ROW, Account())
    assert (example.split, example.type, example.position, example.turn) == ("test", "GR", 2, 1)
    assert example.source == "7-conformant"


@pytest.mark.parametrize(
    "changes", [{"fork_position": 5}, {"fork_turn_index": 3}, {"hallucination_type": "é"}]
)
def test_a_label_that_cannot_be_right_is_refused(changes):
    with pytest.raises(OffscriptError):
        read(ROW | changes, Account())


@given(st.dictionaries(st.sampled_from([*ROW, "source", "k", "type"]), values, max_size=2))
def test_a_spoiled_row_gives_a_sound_label_or_a_clear_error(changes):
    account = Account()
    try:
        examples = read(ROW | changes, account)
    except OffscriptError:
        assert changes
        return
    assert len(examples) + account.rejected + account.skipped.total() == 1
    for example in examples:
        assert example.split in ("train", "test", None)
        if example.type != CORRECT:
            assert (example.type in FORK_TYPES, example.position in POSITIONS) == (True, True)
            assert 0 <= example.turn <= len(example.conversation.turns)
            assert example.source != "None-conformant"
