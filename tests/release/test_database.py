"""A release's database under today's code.

A later detector refits each reference as a new version and scores again what has no window. So these tests
pin history and behaviour, and neither the numbers of the versions in use nor the figures of new scores.
"""

import pytest
import sqlalchemy

from offscript import load_reference
from tests.release.comparing import assert_kept, without_leaks
from tests.release.installation import (
    FORKED,
    HEALTHY,
    WITH_RULES,
    WORKFLOW,
    alerts,
    engine,
    get,
    page,
    wait_until_judged,
)
from tests.support.offscript import invoke
from tests.support.processes import eventually
from tests.support.traffic import json_lines

MARKERS = {-1: "a new step", -2: "a rare step", -4: "the end"}


@pytest.fixture(scope="module")
def departures(restore, then):
    """By conversation and reference version: the turn and the expected steps that the release stored."""
    query = """
        SELECT assembled, version, steps, score FROM scores
        JOIN conversations ON conversations.id = conversation
        JOIN segments ON segments.id = segment
        JOIN reference_versions ON reference_versions.id = reference
    """
    typed = dict.fromkeys(("assembled", "steps", "score"), sqlalchemy.JSON)
    with engine(restore()).connect() as connection:
        rows = connection.execute(sqlalchemy.text(query).columns(**typed)).all()
    found, named = {}, {name["text"]: name["name"] for name in then.get("names", ())}
    for assembled, version, steps, score in rows:
        turn, turns = score["worst_turn"], assembled["turns"]
        names = MARKERS | {number: named.get(text, text) for number, text in enumerate(steps)}
        found[assembled["conversation_id"], version] = {
            "turn": turn,
            "said": turns[turn]["text"] if turn is not None and turn < len(turns) else None,
            "expected": [names[step] for step in score["expected_steps"]],
        }
    return found


def corrected(window, departures):
    """For a window's worst conversations, releases showed the window's turn in place of their own."""
    version = window["reference_version"]
    return window | {"worst": [one | departures[one["conversation_id"], version] for one in window["worst"]]}


def test_judged_conversations_keep_their_turns_and_scores(server, then, departures):
    assert_kept(server.conversation("unmatched-0"), then["conversations"]["unmatched-0"])
    for name in then["judged"]:
        own = then["conversations"][name]
        stored = departures[name, own["reference_version"]]
        own = own | {"worst_turn": stored["turn"], "expected": stored["expected"]}
        assert_kept(server.conversation(name), own)
    shown = page(server, conversation="judged-0")
    assert all(turn["text"] in shown for turn in then["conversations"]["judged-0"]["turns"])


@pytest.mark.parametrize("listed", ["windows", "shadow_windows"])
def test_windows_keep_their_figures(server, then, listed, departures):
    now = without_leaks(get(server, "/v1/windows", shadow=listed == "shadow_windows")["windows"])
    windows = [corrected(window, departures) for window in then[listed]]
    assert_kept(now[-len(windows) :], windows)
    for window in windows:
        assert_kept(own := get(server, f"/v1/windows/{window['id']}"), window)
        shown = page(server, window=window["id"])
        assert f"<b>{window['flowkl']:.2f}</b>" in shown
        assert f"threshold {window['threshold']:.2f}" in shown
        assert all(change["description"] in shown for change in own["changes"][:1])
        assert all(f">{worst['conversation_id']}<" in shown for worst in window["worst"])


def test_rejects_are_kept(server, then):
    leaky = {reject["id"] for reject in then.get("leaks", {}).get("rejects", ())}
    now = [reject for reject in get(server, "/v1/rejects")["rejects"] if reject["id"] not in leaky]
    assert_kept(now, then["rejects"])
    # The screen shows the latest reject of each cause, and the clinic's two came last.
    assert all(reject["detail"] in page(server, view="rejects") for reject in then["rejects"][:2])


def test_versions_are_kept_and_the_same_dialogues_are_in_use(server, then, release):
    now = without_leaks(get(server, "/v1/references")["references"])
    by_number = {(version["workflow"], version["version"]): version for version in now}
    for version in then["references"]:
        history = {key: value for key, value in version.items() if key not in ("active", "shadow")}
        labels = {key: version[key] for key in ("workflow", "version")}
        assert_kept(by_number[version["workflow"], version["version"]], history)
        assert version["origin"] in page(server, view="references", **labels)
    for use in ("active", "shadow"):
        assert {v["workflow"]: v["dialogues"] for v in now if v[use]} == {
            v["workflow"]: v["dialogues"] for v in then["references"] if v[use]
        }
    file = server.http.get(f"/v1/references/{WORKFLOW}/versions/1/file")
    assert file.content == (release / "clinic.reference").read_bytes()


def test_an_upgrade_neither_fires_nor_resolves_an_alert(server):
    firing = {("drift_alerting", FORKED), ("shadow_drift_alerting", FORKED)}
    for seen in (server.first_alerts, alerts(server)):
        assert {alert for alert, is_firing in seen.items() if is_firing} == firing


def test_pending_conversations_are_scored_and_judged_once(server, then):
    pending = then["unjudged"] + then["unscored"]
    now = [server.conversation(name) for name in pending]
    assert [c["turns"] for c in now] == [then["conversations"][name]["turns"] for name in pending]
    windows = [window for window in server.windows() if window["id"] in {c["window"] for c in now}]
    forks = [window for window in windows if window["agent_version"] == FORKED]
    assert sum(w["conversations"] for w in forks) == sum(c["agent_version"] == FORKED for c in now)
    assert "drift" in [window["status"] for window in forks]


def test_every_score_ends_in_a_window(server, url):
    def is_done():
        with engine(url).connect() as connection:
            return not connection.exec_driver_sql('SELECT id FROM scores WHERE "window" IS NULL').all()

    eventually(is_done, "the last window")


def test_open_conversations_go_on_where_they_were(server, then):
    for name in then["open"]:
        assert_kept(server.conversation(name), then["conversations"][name])
    server.http.post("/v1/events", content=json_lines(then["not_yet_sent"])).raise_for_status()
    wait_until_judged(server, then["open"])
    for name in then["open"]:
        rest = [event for event in then["not_yet_sent"] if event["conversation_id"] == name]
        turns, begun = server.conversation(name)["turns"], then["conversations"][name]["turns"]
        assert turns[: len(begun)] == begun
        assert [turn["role"] for turn in turns[len(begun) :]] == [event["role"] for event in rest]


def test_replayed_records_and_deleted_conversations_are_still_known(server, then):
    answer = server.http.post("/v1/events", content=json_lines([*then["sent"], then["deleted"]])).json()
    assert (answer["duplicates"], answer["deleted"]) == (len(then["sent"]), 1)
    assert server.http.get("/v1/conversations/deleted-0").status_code == 404


def contents(url):
    with engine(url).connect() as connection:
        inspector, found = sqlalchemy.inspect(connection), {}
        for table in inspector.get_table_names():
            rows = connection.exec_driver_sql(f'SELECT * FROM "{table}"')
            found[table] = list(rows.keys()), sorted(repr(tuple(row)) for row in rows)
            found[f"indexes of {table}"] = sorted(index["name"] for index in inspector.get_indexes(table))
        return found


def schema_version(url):
    with engine(url).connect() as connection:
        return connection.exec_driver_sql("SELECT * FROM offscript_schema_version").all()


def test_a_command_changes_nothing_while_another_client_has_the_earlier_schema_open(restore):
    before = contents(url := restore())
    with engine(url).connect() as old_copy:
        old_copy.exec_driver_sql("SELECT * FROM installation").all()
        for command in ["reference", "list"], ["delete", "judged-0"]:
            done = invoke(*command, database=url)
            assert done.returncode == 2
            assert "stop the old copies" in " ".join(done.stderr.split())
    assert contents(url) == before


def test_every_command_migrates_an_earlier_schema(release, kind, restore, then, server, url, tmp_path):
    latest, out = schema_version(url), tmp_path / "built.reference"
    own = restore()
    assert schema_version(own) != latest
    build = ["reference", "build", "--stored", "--name", WORKFLOW, "--agent-version", HEALTHY, "--out", out]
    cases = [
        (["reference", "list"], "clinic.reference"),
        (["reference", "show", WORKFLOW], "20 dialogues"),
        (["rejects", "list"], then["rejects"][0]["reason"]),
        (["similar", "judged-0"], "judged-"),
        (build, "23 dialogues"),
    ]
    if release in WITH_RULES:
        cases += [
            (["incidents", "show", then["incidents"][-1]["id"]], "hotel-unchecked-0"),
            (["rules", "list"], "hotel_booking an upload"),
            (["feedback", "list"], "Offer more help"),
        ]
    for command, expected in cases:
        done = invoke(*command, database=own)
        assert done.returncode == 0, done.stderr
        assert expected in " ".join(done.stdout.split())
        assert schema_version(own) == latest, command
        # PostgreSQL is slow to restore, so there only the first command meets the earlier schema.
        own = restore() if kind == "sqlite" else own
    assert load_reference(out).name == WORKFLOW
