"""Files as people save them give the same result as a clean one, or a message that names the cause."""

import base64
import csv
import gzip
import io
import json
from datetime import datetime

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from offscript import OffscriptError
from offscript_consumers import limits
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.sources import text as text_module
from offscript_consumers.sources.files import read_stream
from tests.support.samples import FOLDER, SAMPLES, expected, read, records_of, turns_by_id, values_of

LINES = (FOLDER / "plain_turns.jsonl").read_text(encoding="utf-8")
ROWS = [json.loads(line) for line in LINES.splitlines()]


def table(delimiter=",", header=None, time=None, **options):
    writer = csv.writer(out := io.StringIO(), delimiter=delimiter, lineterminator="\n", **options)
    writer.writerow(header or ROWS[0])
    for row in ROWS:
        moment = datetime.fromisoformat(row["timestamp"])
        writer.writerow([*list(row.values())[:3], moment.strftime(time) if time else row["timestamp"]])
    return out.getvalue()


def parquet():
    rows = [row | {"timestamp": datetime.fromisoformat(row["timestamp"]), "end": None} for row in ROWS]
    pq.write_table(pa.Table.from_pylist(rows), out := io.BytesIO())
    return out.getvalue()


def avro():
    fields = [{"name": name, "type": "string"} for name in ROWS[0]]
    fastavro.writer(out := io.BytesIO(), {"type": "record", "name": "Turn", "fields": fields}, ROWS)
    return out.getvalue()


SAVED = {
    "bom.jsonl": LINES.encode("utf-8-sig"),
    "utf16.jsonl": LINES.encode("utf-16"),
    "utf16-unmarked.jsonl": LINES.encode("utf-16-be"),
    "crlf.jsonl": LINES.replace("\n", "\r\n\r\n").encode(),
    "array.json": json.dumps(ROWS).encode(),
    "pretty.json": json.dumps(ROWS, indent=2).encode(),
    "concatenated.json": "".join(json.dumps(row, indent=1) for row in ROWS).encode(),
    "wrapped.json": json.dumps({"data": ROWS}).encode(),
    "log.jsonl.gz": gzip.compress(LINES.encode()),
    "log.parquet": parquet(),
    "log.parquet.gz": gzip.compress(parquet()),
    "semicolons.csv": ("sep=;\n" + table(";")).encode("utf-8-sig"),
    "excel.txt": table("\t").replace("\n", "\r\n").encode("utf-16"),
    "titled.csv": ("Chat export,,,\n\n" + table().replace("\nc-2", "\n,,,\nc-2")).encode(),
    "headers.csv": table(header=["Conversation ID", " Role", "TEXT", "TimeStamp "])
    .replace(",user,", ",USER,")
    .encode(),
    "compact.csv": table(time="%Y%m%d%H%M%S").encode(),
    "log.avro": avro(),
    "quoted.csv": table(quoting=csv.QUOTE_ALL).encode(),
    "german.csv": table(";", time="%d.%m.%Y %H:%M:%S").encode(),
    "minutes.csv": table(time="%Y-%m-%d %H:%M").encode(),
    "words.csv": table(time="%b %d, %Y %I:%M:%S %p EST").encode(),
    "standard input": table().encode(),
}


@pytest.mark.parametrize("sample", SAMPLES)
def test_every_sample_is_read_right(sample):
    conversations, account = read((FOLDER / sample).read_bytes(), sample)
    assert (turns_by_id(conversations), account.first_rejects) == (expected(sample), [])


@pytest.mark.parametrize("name", SAVED)
def test_other_ways_of_saving_change_nothing(name):
    conversations, account = read(SAVED[name], name)
    assert (turns_by_id(conversations), account.first_rejects) == (expected(), [])


def test_a_long_line_of_base64_is_one_record():
    turns = [{"role": "user", "text": f"{number} {'la ' * 30_000}end"} for number in range(3)]
    lines = [
        base64.b64encode(json.dumps({"conversation_id": name, "turns": turns}).encode()) for name in "ab"
    ]
    conversations, account = read(b"\n".join(lines), "log.b64")
    assert (turns_by_id(conversations), account.first_rejects) == ({"a": turns, "b": turns}, [])


def test_a_binary_otlp_file_is_one_record():
    (value, *_) = values_of("otel_genai_spans_proto.b64")
    assert [record.value for record in records_of(value, "spans.pb")] == [value]


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "Zürich 20 €"),
        ("cp1250", "Dzień dobry. Chciałbym zmienić termin wizyty na środę. Dziękuję"),
        ("cp1251", "Здравствуйте. Я хочу перенести запись на среду"),
        ("cp932", "こんにちは。予約を水曜日に変更したいのですが"),
    ],
)
def test_a_windows_code_page_is_read_with_a_warning(encoding, text, caplog):
    rows = "conversation_id,role,text\n" + "b,user,Plain\n" * 9_000 + f"c,user,{text}\n"
    assert read(rows.encode(encoding))[0][1].turns[0].text == text
    assert "pass --encoding" in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("text", ["Straße 5", "Noël", "Où est ma commande ?"])
def test_unicode_is_never_taken_for_a_code_page(encoding, text, caplog):
    assert read(f"conversation_id,role,text\nc,user,{text}".encode(encoding))[0][0].turns[0].text == text
    assert caplog.text == ""


def test_a_code_page_is_told_by_the_last_byte_of_a_long_line():
    text = "word " * 20_000 + "un café"
    assert read(f"conversation_id,role,text\nc,user,{text}".encode("cp1252"))[0][0].turns[0].text == text


def test_a_damaged_byte_in_utf8_costs_only_its_line():
    data = "conversation_id,role,text\nc,user,Grüße\n".encode() + b"d,user,Gr\xc3\n"
    (conversation,), account = read(data)
    assert (conversation.turns[0].text, account.rejected) == ("Grüße", 1)


def test_a_named_encoding_is_not_guessed_at(caplog):
    data = "conversation_id,role,text\nc,user,Łódź\n".encode("iso-8859-2")
    assert read(data, encoding="iso-8859-2")[0][0].turns[0].text == "Łódź"
    assert caplog.text == ""
    assert "--encoding" in read(data, encoding="utf-8")[1].first_rejects[0]


@pytest.mark.parametrize("is_stable", [True, False])
def test_a_table_that_runs_newest_first_keeps_its_tied_turns_in_order(is_stable):
    rows = [["c", ("user", "agent")[n % 2], f"turn {n}", f"2026-03-02T09:00:{n // 2:02}"] for n in range(8)]
    newest_first = sorted(rows, key=lambda row: row[3], reverse=True) if is_stable else rows[::-1]
    data = "\n".join(map(",".join, [["conversation_id", "role", "text", "timestamp"], *newest_first]))
    assert [turn.text for turn in read(data.encode())[0][0].turns] == [row[2] for row in rows]


def test_a_table_with_unknown_columns_asks_for_a_mapping():
    assert "('who', 'what'): set a mapping" in read(b"who,what\nx,y\n", "a.csv")[1].first_rejects[0]


def test_an_ambiguous_date_is_refused_until_its_order_is_given():
    data = table(time="%d/%m/%Y %H:%M:%S").encode()
    assert "line 2: '02/03/2026 09:00:00' can be day first or month first" in read(data)[1].first_rejects[0]
    assert turns_by_id(read(data, date_order="dmy")[0]) == expected()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"conversation_id,role,text\nc,user,Hello, you\n", "line 2: the row has 4 cells"),
        (b'conversation_id,role,text\nc,user,"Hello\nc,agent,Hi\n', "line 2: the row has 1 cells"),
        (b"conversation_id,role,text\n1.23457E+15,user,Hello\n", "spreadsheet has rounded"),
        (json.dumps(ROWS)[:-1].encode(), "array is not closed"),
        (b"[" * 5_000, "nests deeper"),
        (b'{"text": "' + b"x" * (limits.RECORD_BYTES + 1) + b'"}', "larger than 16 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_is_named(data, cause):
    assert any(cause in reject for reject in read(data)[1].first_rejects)


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.csv", b"who\nx\n", "a header with several columns"),
        ("a.xlsx", b"PK\x03\x04....", "save it as CSV"),
        ("a.gz", b"\x1f\x8b....................", "gzip data is damaged"),
        ("cut.gz", gzip.compress(LINES.encode(), mtime=0)[:-20], "gzip data is damaged or cut off"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_of_another_kind_is_refused(name, data, cause):
    with pytest.raises(OffscriptError, match=cause):
        read(data, name)


@pytest.mark.parametrize("indent", [None, 2])
def test_a_damaged_value_costs_only_itself(indent):
    values = [json.dumps(row, indent=indent) for row in ROWS]
    values.insert(3, values[0].replace('"user"', "user"))
    values.insert(8, '{"conversation_id": "cut off')
    conversations, account = read("\n".join(values).encode())
    assert turns_by_id(conversations) == expected()
    assert account.rejected == 2
    assert f"line {4 if indent is None else 19}:" in account.first_rejects[0]


class Pipe(io.BytesIO):
    def seekable(self):
        return False


@pytest.mark.parametrize("name", ["log.parquet", "log.parquet.gz", "log.avro", "log.jsonl.gz", "excel.txt"])
def test_a_pipe_is_read_like_a_file_and_stays_open(name):
    piped = read_stream(pipe := Pipe(SAVED[name]), name, LogMapping(), origin=name)
    assert list(piped) == list(records_of(SAVED[name], name))
    assert not pipe.closed


def test_a_large_file_streams():
    stream = Pipe(json.dumps(ROWS * 3_000).encode())
    next(read_stream(stream, "log", LogMapping(), origin=""))
    assert stream.tell() < len(stream.getvalue()) / 4


@given(
    values=st.lists(
        st.dictionaries(st.text(max_size=3), st.text(max_size=20) | st.integers() | st.booleans())
    ),
    layout=st.sampled_from(["lines", "array", "pretty"]),
    part=st.integers(1, 40),
)
def test_values_survive_any_layout_and_any_size_of_read(values, layout, part):
    values = [{"id": 1, **value} for value in values]
    text = {
        "lines": "\n".join(map(json.dumps, values)),
        "array": json.dumps(values),
        "pretty": json.dumps(values, indent=2),
    }[layout]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_module, "BLOCK_BYTES", part)
        assert [json.loads(record.value) for record in records_of(text.encode())] == values
