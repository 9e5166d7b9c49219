"""Workbooks, as another library reads them."""

import io
import sys
from dataclasses import replace

import openpyxl
import pytest
from typer.testing import CliRunner

from offscript.cli import app, console
from offscript.operations import exports
from offscript_consumers.errors import OffscriptError
from tests.support.rig import on_sqlite

IDS = ["00012345", "12345678901234567890", "=1+1", "{=A1}", "1e5", "TRUE", "3-4", "https://a.example", "سلام"]


def sheets(content):
    book = openpyxl.load_workbook(io.BytesIO(content))
    filled = [cell for sheet in book for row in sheet for cell in row if cell.value is not None]
    assert {(cell.data_type, cell.number_format, cell.hyperlink) for cell in filled} == {("s", "@", None)}
    return [list(sheet.values) for sheet in book]


def written(rows):
    return sheets(b"".join(exports.written("xlsx", ["id"], ({"id": cell} for cell in rows))))


@on_sqlite
def test_every_export_has_a_workbook_in_which_ids_stay_as_they_are(rig, changed, database_url):
    named = zip(changed, IDS * 3, strict=False)
    rig.run([replace(talk, conversation_id=name, metadata={"branch": "007"}) for talk, name in named])
    rig.http.put(f"/v1/feedback/conversations/{IDS[0]}", json={"mark": "wrong", "note": "=A1"})

    def exported(route, page, *command):
        assert f"{route}?format=xlsx" in rig.http.get(page).text
        answer = rig.http.get(f"/{route}?format=xlsx")
        assert answer.headers["content-disposition"].endswith('.xlsx"')
        printed = CliRunner().invoke(app, [*command, "--format", "xlsx", "--database", database_url])
        ((columns, *rows),) = found = sheets(answer.content)
        assert sheets(printed.stdout_bytes) == found
        return [dict(zip(columns, row, strict=True)) for row in rows]

    rows = exported("v1/incidents/1/export", "/?incident=1", "incidents", "export", "1")
    assert {(row["conversation_id"], row["metadata.branch"]) for row in rows} == {(n, "007") for n in IDS}
    (mark,) = exported("v1/feedback/export", "/?view=feedback", "feedback", "export")
    assert (mark["conversation_id"], mark["note"]) == (IDS[0], "=A1")


def test_a_cell_that_looks_like_the_workbook_s_own_markup_stays_text():
    cells = ["<r>a & b</r>", "<r><t>x</t></r></is><f>1+1</f><is><r></r>", "<r>", " two\nlines "]
    assert written(cells) == [[("id",), *((cell,) for cell in cells)]]


@pytest.mark.parametrize(("count", "expected"), [(0, [""]), (4, ["01", "23"]), (5, ["01", "23", "4"])])
def test_a_list_too_long_for_a_sheet_goes_on_in_the_next(monkeypatch, count, expected):
    monkeypatch.setattr(exports, "ROWS_PER_SHEET", 2)
    assert written(range(count)) == [[("id",), *((cell,) for cell in own)] for own in expected]


def test_a_workbook_is_not_written_to_a_terminal(monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    with pytest.raises(OffscriptError, match="add `> FILE"):
        console.write_export([b"PK"], "xlsx")
