import json
from contextlib import suppress
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from offscript import OffscriptError
from offscript.evaluation.datasets import read_examples
from offscript.evaluation.examples import FORK_TYPES, POSITIONS
from offscript_consumers.formats.dialect import Dialect
from offscript_consumers.records import Position, Record
from offscript_consumers.sources.reading import Account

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


@given(st.dictionaries(st.sampled_from([*ROW, "source", "k", "type"]), values, max_size=2))
def test_a_spoiled_row_gives_a_sound_label_or_a_clear_error(changes):
    record = Record(json.dumps(ROW | changes).encode(), Position("rows", 1), "rows/1")
    with suppress(OffscriptError):
        for example in read_examples([Path("rows")], lambda _: [record], Dialect(), Account()):
            assert example.split in ("train", "test", None)
            if (label := example.label) is not None:
                assert (label.type in FORK_TYPES, label.position in POSITIONS) == (True, True)
                assert 0 <= label.turn <= len(example.conversation.turns)
                assert label.source != "None-conformant"
