"""The faults of any agent, from traffic to each surface. All conversations are model-written."""

import json
from dataclasses import replace

import pytest

import offscript
from offscript.starters import starter_set
from offscript_consumers.conversation import Turn
from tests.support.offscript import invoke
from tests.support.rig import on_sqlite
from tests.support.traffic import renamed, write_lines

pytestmark = on_sqlite
SHOP = starter_set("shop_support")
FILLERS = "Gladly.", "What a fine plan.", "Orders matter.", "We value you.", "Right you are.", "Indeed."
PRINTED = Turn("agent", '<tool_call>{"name": "create_refund", "arguments": {}}</tool_call>')
CLAIM = "the agent reports success, but the tool create_refund was not called"
SILENCE = "the user is left without an answer"
# The kind and its words; the turns, from those before the refund and the refund; the last turn is the fault.
CASES = {
    "claimed": ("false_claim", CLAIM, lambda turns, _: (*turns, Turn("agent", "I have refunded you."))),
    "invented": (
        "invented_value",
        "the tool create_refund is called with an id that neither the user nor a result gave",
        lambda turns, call: (*turns, replace(call, arguments=call.arguments | {"order_id": "LM-00001"})),
    ),
    "looping": (
        "loop",
        "the agent repeats itself without getting further",
        lambda turns, _: (turns[0], *(Turn("agent", "What is your order number?"), turns[0]) * 3)[:-1],
    ),
    "stalled": (
        "stalled",
        "the agent keeps talking, and does not do the task",
        lambda turns, _: tuple(t for text in FILLERS[:5] for t in (turns[0], Turn("agent", text))),
    ),
    "printed": (
        "unsent_call",
        "a call of the tool create_refund is printed as text, and not made",
        lambda turns, _: (*turns, PRINTED),
    ),
    "no last reply": ("no_reply", SILENCE, lambda turns, call: (*turns, call)),
    "no reply at all": ("no_reply", SILENCE, lambda turns, _: turns[:1]),
}


@pytest.fixture(scope="module")
def shop_file(encoder, tmp_path_factory):
    path = tmp_path_factory.mktemp("shop") / "shop.reference"
    reference = offscript.build_reference(SHOP.reference, encoder=encoder, name="shop_support")
    offscript.save_reference(reference, path)
    return path


def traffic(case):
    """Two windows of 40, of which 30% have the fault, and the faulty conversations."""
    live, faulty = renamed(SHOP.healthy, "c"), []
    for start in (0, 40):
        refunds = [
            (row, n)
            for row in range(start, start + 40)
            for n, turn in enumerate(live[row].turns)
            if turn.text == "create_refund" and "refund_id" in turn.result
        ]
        for row, n in refunds[:12]:
            live[row] = replace(live[row], turns=CASES[case][2](live[row].turns[:n], live[row].turns[n]))
            faulty.append(live[row])
    return live, faulty


@pytest.mark.parametrize("case", CASES)
def test_a_fault_reaches_the_window_the_incident_the_page_and_the_guard(new_rig, shop_file, case):
    (kind, words, _), (live, faulty) = CASES[case], traffic(case)
    (rig := new_rig(reference=[shop_file], window=40)).run(live)
    assert rig.windows()[0]["changes"][0]["description"] == words
    # The alert and the dashboard take their words from these labels.
    assert rig.metric("change_observed_share", rank="1", kind=kind, change=words) > 0.2
    assert rig.metric("drift_alerting") == 1

    listed = list(map(json.loads, rig.http.get("/v1/incidents/1/export?fault=0").text.splitlines()))
    assert {row["description"] for row in listed} == {words}
    named = {row["conversation_id"]: row["turn"] for row in listed}
    assert named == {c.conversation_id: len(c.turns) - (kind != "no_reply") for c in faulty}

    name = faulty[0].conversation_id
    page = rig.http.get("/", params={"conversation": name}).text
    assert f"Flagged at turn {named[name]}" in page
    assert words[1:] in page.partition(f'id="turn-{named[name]}"')[2].partition('id="turn-')[0]

    # A reply that is still owed may yet come.
    guidance = rig.http.post("/v1/guard", json=faulty[0].as_json()).json()
    assert guidance["may_proceed"] == (kind == "no_reply")
    if kind == "no_reply":
        turns = [*faulty[0].as_json()["turns"], {"role": "agent", "text": ""}]
        guidance = rig.http.post("/v1/guard", json={"turns": turns}).json()
        assert (guidance["may_proceed"], guidance["finding"]) == (False, words)


def test_a_false_claim_is_neither_excused_nor_learned_until_it_is_marked_fine(new_rig, shop_file):
    live, _ = traffic("claimed")
    (rig := new_rig(reference=[shop_file], window=40)).run(live)

    def mark_fine(kind):
        window = rig.windows()[-1]
        rank = [change["kind"] for change in window["changes"]].index(kind) + 1
        rig.http.post("/v1/feedback/changes", json={"window": window["id"], "rank": rank, "mark": "fine"})

    def left_out(action):
        return rig.http.post(f"/v1/references/shop_support/{action}&since=1h").json()["left_out"]["by_fault"]

    mark_fine("vanished")
    assert rig.metric("drift_alerting") == 1
    assert left_out("accept?dry_run=true") == left_out("build?source=stored") == {"false_claim": 24}
    mark_fine("false_claim")
    assert (rig.metric("drift_alerting"), left_out("accept?dry_run=true")) == (0, {})


def test_after_an_accept_false_claims_page_again(new_rig, shop_file):
    live, _ = traffic("claimed")
    (rig := new_rig(reference=[shop_file], window=40)).run(live)
    assert rig.http.post("/v1/references/shop_support/accept?since=1h").status_code == 201
    rig.run(renamed(SHOP.forked, "again"))
    assert rig.metric("drift_alerting") == 1
    assert CLAIM in [change["description"] for change in rig.windows()[-1]["changes"]]


@pytest.mark.parametrize("case", ["claimed", "no last reply"])
def test_the_commands_name_the_fault(database_url, shop_file, tmp_path, case):
    old, new = write_lines(tmp_path / "old", SHOP.reference), write_lines(tmp_path / "new", traffic(case)[0])
    checked, words = invoke("check", new, "--reference", shop_file), CASES[case][1]
    assert checked.returncode == 1
    assert checked.stdout.partition("reference -> now):\n")[2].startswith(f"      0% ->  30%  {words}")
    assert f"FIRES: {words}" in invoke("backtest", new, "--reference", shop_file, "--window", 40).stdout
    compared = json.loads(invoke("compare", old, new, "--json").stdout)
    assert compared["changes"][0]["description"] == words
    assert compared["summary"].startswith("The procedure differs.")
