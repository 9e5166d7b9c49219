"""Arguments, results and failures on their way through the service."""

import pytest

from offscript.store import conversations, deletions, schema
from offscript.store.database import CONVERSATIONS
from offscript_consumers.conversation import Turn
from offscript_consumers.events import Event
from tests.integration.test_privacy import age
from tests.support.rig import on_sqlite
from tests.support.traffic import renamed
from tests.unit.test_formats import span
from tests.unit.test_pairing import GENAI, PARALLEL, RIGHT, row

BARE = {"role": "tool_call", "text": "find"}


def told(text):
    return [
        row("user", "Hi", timestamp=1),
        row("tool_call", "find", arguments={"who": f"argument {text}"}, call_id="a", timestamp=2),
        row("tool", f"result {text}", call_id="a", error=True, timestamp=3),
        row("agent", "Bye", timestamp=4, end=True),
    ]


@pytest.mark.parametrize("name", ["chat", "genai spans", "turns at one time"])
def test_a_result_in_a_later_request_reaches_its_call(new_rig, name):
    rig = new_rig(idle_seconds=0)
    for record in PARALLEL[name] * 2:
        rig.post([record])
    rig.settle()
    found = rig.conversation("c")
    assert found["status"] == "scored"
    assert [Turn(**t) for t in found["turns"] if t["role"] == "tool_call"] == [
        Turn("tool_call", *call) for call in RIGHT
    ]


@on_sqlite
def test_a_result_on_another_partition_reaches_its_call(rig):
    records = told("x")
    rig.deliver(1, records[2:])
    rig.deliver(0, records[:2])
    details = {"arguments": {"who": "argument x"}, "result": "result x", "error": True}
    assert rig.conversation("c")["turns"][1] == BARE | details


@on_sqlite
def test_a_call_that_the_first_release_stored_is_a_duplicate(rig):
    stored = Event("c", (Turn("tool_call", "find"),), timestamp=2.0)
    with rig.parts.database.write(CONVERSATIONS) as connection:
        arrival = conversations.Arrival(
            stored.key("", deletions.hash_secret(connection)), stored, "database", 0
        )
        conversations.file_events(connection, [arrival], conversations.Patience(900, 0), keep_text=True)
    assert rig.post(told("x")).json()["duplicates"] == 1
    assert rig.texts("c") == ["Hi", "find", "Bye"]


def test_they_are_masked_in_every_table_and_in_a_reference(rig, clinic):
    rig.run([*told("ann@example.org"), *renamed(clinic.healthy[:20], "other")])
    assert rig.http.post("/v1/references/clinic_appointment/build").status_code == 201
    assert "ann@" not in rig.dump()
    # In the events, the conversation and the reference.
    assert [rig.dump().count(f"{part} [email]") for part in ("argument", "result")] == [3, 3]


@on_sqlite
@pytest.mark.parametrize("way", ["keep_text", "keep_text later", "deletion", "retention"])
def test_no_table_keeps_them_afterwards(new_rig, clinic, way):
    rig = new_rig(idle_seconds=0, keep_text=way != "keep_text")
    stray = span(GENAI | {"gen_ai.tool.call.result": "Zanzibar"}, trace="bb")
    rig.post([*told("Zanzibar"), stray, *renamed(clinic.healthy[:19], "other")])
    assert rig.dump().count("Zanzibar") == 3
    rig.settle()
    rig.post([row("tool", "Zanzibar, late", timestamp=9)])
    if way == "keep_text later":
        new_rig(keep_text=False).sweep()
    elif way == "deletion":
        rig.http.delete("/v1/conversations/c")
    elif way == "retention":
        age(rig, 31)
        rig.sweep()
    assert "Zanzibar" not in rig.dump()


@on_sqlite
def test_the_setting_keeps_them_from_being_stored_or_scored(new_rig):
    new_rig().post([record | {"conversation_id": "earlier"} for record in told("x")])
    rig = new_rig(keep_tool_details=False)
    rig.post(told("Zanzibar"))
    assert "Zanzibar" not in rig.dump()
    rig.settle()
    assert [row.assembled["turns"][1] for row in rig.rows(schema.conversations)] == [BARE, BARE]


@on_sqlite
def test_the_conversation_screen_shows_them_as_text(rig):
    rig.run(told("<img src=x>"))
    page = rig.http.get("/?conversation=c").text
    assert "<img src=x>" not in page
    assert all(text in page for text in ("argument &lt;img src=x&gt;", "result &lt;img", "Failed"))
