"""Logs as SDKs and platforms write them, read by a plain `offscript convert`."""

import json

import pytest
from typer.testing import CliRunner

from offscript import OffscriptError
from offscript.cli import app
from tests.support.samples import FOLDER

EMITTED = FOLDER / "emitted"
EXPECTED = json.loads((EMITTED / "expected.json").read_text(encoding="utf-8"))


def comparable(conversations):
    """In any order. Where the log holds a result as an object, its spacing is not part of the reading."""

    def parsed(turn):
        try:
            return {**turn, "result": json.loads(turn["result"])}
        except (KeyError, ValueError):
            return turn

    return sorted(([parsed(t) for t in turns] for turns in conversations), key=lambda turns: turns[0]["text"])


@pytest.mark.parametrize("name", EXPECTED)
def test_a_log_is_read_as_it_was_said(name):
    result = CliRunner().invoke(app, ["convert", str(EMITTED / name)])
    if word := EXPECTED[name].get("refused"):
        assert isinstance(result.exception, OffscriptError)
        assert word in str(result.exception).lower()
        return
    assert result.exception is None
    read = [json.loads(line)["turns"] for line in result.stdout.splitlines()]
    assert comparable(read) == comparable(EXPECTED[name]["conversations"])
    assert "Rejected" not in result.stderr
    assert "not understood" not in result.stderr


def test_every_log_has_its_reading_and_its_source():
    logs = {path.name for path in EMITTED.iterdir()} - {"expected.json", "SOURCES.md"}
    sources = (EMITTED / "SOURCES.md").read_text(encoding="utf-8")
    assert logs == EXPECTED.keys() == {name for name in logs if f"`{name}`" in sources}
