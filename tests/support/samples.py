"""The sample logs, and reading records as the commands do."""

import io
import json
from pathlib import Path

from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.sources.files import read_stream
from offscript_consumers.sources.reading import Account, read_conversations
from tests.support.traffic import json_lines

FOLDER = Path(__file__).parents[1] / "samples"
SAMPLES = sorted(path.name for path in FOLDER.iterdir() if path.suffix in (".jsonl", ".csv", ".b64"))
# These hold whole conversations, or no times.
UNTIMED = {"dialfork_rows.jsonl", "plain_conversation.jsonl", "sdialog.jsonl", "sharegpt.jsonl"}


def expected(sample="plain_turns.jsonl"):
    right = json.loads((FOLDER / "expected.json").read_text(encoding="utf-8"))
    has_tools = sample not in right.pop("files_without_tool_calls")
    if sample in right.pop("files_without_arguments"):
        next(turn for turn in right["c-1"] if turn["role"] == "tool_call").pop("arguments")
    return {
        name: [t for t in turns if has_tools or t["role"] != "tool_call"] for name, turns in right.items()
    }


def records_of(data, name="log", mapping=None):
    return read_stream(io.BytesIO(data), name, mapping or LogMapping(), origin=name)


def values_of(sample):
    return [record.value for record in records_of((FOLDER / sample).read_bytes(), sample)]


def read(data, name="log", **mapping):
    """The conversations in some bytes or objects, and the account of the rest."""
    mapping, account = LogMapping(**mapping), Account()
    data = data if isinstance(data, bytes) else json_lines(data)
    return list(read_conversations(records_of(data, name, mapping), mapping, account)), account


def turns_by_id(conversations):
    return {c.conversation_id: [turn.as_json() for turn in c.turns] for c in conversations}


def script(records, **mapping):
    """Each conversation as one line, such as "u:Hi | t:look_up | a:Hello". Nothing may be rejected."""
    conversations, account = read(records, **mapping)
    assert account.first_rejects == []
    return [" | ".join(f"{turn.role[0]}:{turn.text}" for turn in c.turns) for c in conversations]
