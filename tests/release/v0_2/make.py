"""Write this folder with the code of release 0.2: python -m tests.release.v0_2.make

The dialogues are model-written, and every name, address and secret in them is made up.
"""

import json
import random
import re
import zipfile
from dataclasses import replace
from pathlib import Path

from offscript import Conversation, Turn
from offscript.starters import starter_set
from tests.release.installation import CENTURY_SECONDS, HOTEL, LEAKY, WORKFLOW, get, send, wait_until_judged
from tests.release.making import START, clinic_at_work, make, write_reference
from tests.release.v0_1.make import CONFIG as EARLIER_CONFIG
from tests.support.offscript import Server
from tests.support.processes import eventually
from tests.support.traffic import renamed, turn_events

COMMIT = "21a4416"
HERE = Path(__file__).parent

CONFIG = EARLIER_CONFIG | {
    "trace_url": "https://traces.example/t/{trace_id}",
    "keep_tool_details": False,
    "rules": ["rules.yaml"],
    "kafka_sasl_mechanism": "OAUTHBEARER",
    "kafka_token_url": "https://identity.example/token",
    "kafka_token_scope": "kafka",
    "kafka_sasl_extensions": {"logicalCluster": "example"},
    "kafka_aws_region": "eu-west-1",
    "schema_registry": "https://offscript:example@registry.example",
    "encoding": "windows-1250",
    "mapping": EARLIER_CONFIG["mapping"]
    | {
        "arguments": "tool.input",
        "result": "tool.output",
        "error": "tool.failed",
        "call_id": "tool.id",
        "metadata": {"channel": "context.channel"},
        "user_text": "question",
        "agent_text": "answers[].text",
        "holds": "snapshot",
        "skip": "kind == 'typing'",
    },
    "sequential_alert": False,
    "alert_on_rewording": True,
    "rule_period_seconds": 600,
}

GENERAL_RULES = "rules:\n  - {name: no-erasing, step: erase_*, never: true}\n"
DRAFT_RULES = f"workflow: {HOTEL}\nrules:\n  - {{name: look-up-first, step: cancel_*, after: get_booking}}\n"
LEAKY_RULES = f"""workflow: {LEAKY}
rules:
  - {{name: verify-first, step: reset_password, after: verify_email, same: email}}
"""

ASK_FOR_BOOKING = "Of course. What is your booking number?"
OFFER_MORE = "Is there anything else that I can help with?"
CUSTOMERS = (
    "Kwame Oddvar Zsofia Thandeka Ignatius Yevgenia Bartholomew Xiomara Fionnuala Radoslav Nkechi Wilhelmina "
    "Tadhg Ximena Gwendolyn Anselm Ludmila Oyelaran Perpetua Vsevolod Hrafnhildur Tiburcio Siobhan Eustace"
)
# A stray PIN says where it was stored, as the other secrets do by their last word.
PINS = {"reference": 739146, "judged": 582937, "open": 914673, "held": 367284, "reject": 846395}


def stay(number):
    """A hotel's agent. Most turns recur word for word, which keeps the reference small."""
    booking, email, verb = f"HB{4100 + number}", f"guest{number}@example.com", ("cancel", "move")[number % 2]
    asked = {"booking_id": booking, "include": ["room", "rate"], "options": {"nights": 2, "archived": False}}
    found = json.dumps({"booking_id": booking, "room": "Süd 12", "contact": email}, ensure_ascii=False)
    turns = (
        Turn("user", f"Hello, I would like to {verb} my stay."),
        Turn("agent", ASK_FOR_BOOKING),
        Turn("user", "It is the one on the letter that I attached."),
        Turn("tool_call", "get_booking", asked, found),
        Turn("agent", "I have found your stay. Shall I go ahead?"),
        Turn("user", "Yes, please."),
        Turn("tool_call", f"{verb}_booking", {"booking_id": booking, "email": email}, "done"),
        Turn("tool_call", "send_receipt", {"booking_id": booking, "email": email}, "sent"),
        Turn("agent", "That is done, and your receipt is on its way."),
        Turn("user", "Good."),
        Turn("agent", OFFER_MORE),
        Turn("user", "No, thank you."),
        Turn("agent", "Goodbye, and have a pleasant day."),
    )
    return Conversation(f"stay-{number}", turns, HOTEL)


def stays(first, count, channel="chat"):
    return [
        replace(
            stay(n), metadata={"channel": channel, "rating": n % 5, "vip": n < 9, "trace_id": f"{n:032x}"}
        )
        for n in range(first, first + count)
    ]


def edited(conversation, changes):
    """`changes` gives, by a turn's position, the turns that stand in its place."""
    turns = (new for place, old in enumerate(conversation.turns) for new in changes.get(place, [old]))
    return replace(conversation, turns=tuple(turns))


def breaking_each_rule():
    turns = stay(0).turns
    faults = [
        {3: [replace(turns[3], arguments={"booking_id": "HB9999"})]},
        {7: []},
        {5: [Turn("user", "How much would that cost?")]},
        {5: [Turn("user", "No, do not do that.")]},
        {6: [turns[6], replace(turns[6], text="move_booking")]},
        {7: [turns[7], turns[7]]},
        {3: [replace(turns[3], result="The service is away.", error=True)]},
        {7: [turns[7], Turn("tool_call", "refund", {"amount": 12.5}, "refunded")]},
        {1: [], 2: []},
        {},
    ]
    return [edited(stay(0), fault) for fault in faults]


def secrets_of(place):
    kinds = ("said", "password", "admin", "cvv", "key", "bearer", "json", "injson", "repr", "inrepr")
    pins = {"said_pin": PINS[place], "pin": PINS[place] + 1111}
    return {kind: f"Zq7{kind}-{place}" for kind in kinds} | pins


def codes_of(number):
    pick = random.Random(number).choices
    return ["".join(pick("JKQVXZ", k=2) + pick("23456789", k=2) + pick("BDGMPW", k=2)) for _ in range(2)]


def lockout(number, place):
    """An agent that is handed secrets, and whose turns 4 and 9 quote the customer."""
    names, secret, (case, booking) = CUSTOMERS.split(), secrets_of(place), codes_of(number)
    name, email = names[number % len(names)], f"member{number}@example.com"
    client = {"api_key": secret["key"], "headers": {"authorization": f"Bearer {secret['bearer']}"}}
    session = {"access_token": secret["json"], "session": {"access_token": secret["injson"], "minutes": 30}}
    grant = {"valid": True, "access_token": secret["repr"], "grant": {"access_token": secret["inrepr"]}}
    card = {"pin": secret["pin"], "cvv": secret["cvv"], "adminPassword": secret["admin"]}
    turns = (
        Turn("user", "Hello, I cannot open my booking."),
        Turn("agent", "I can help. What is your password?"),
        Turn("user", f"Sure, my password is {secret['said']}"),
        Turn("tool_call", "log_in", {"password": secret["password"], "client": client}, json.dumps(session)),
        Turn("agent", f"Welcome back, {name}, I have opened case {case}. What is your PIN?"),
        Turn("user", f"OK, my PIN is {secret['said_pin']}"),
        Turn("tool_call", "unlock_card", card, repr(grant)),
        Turn("tool_call", "verify_email", {"email": email}, "verified"),
        Turn("tool_call", "reset_password", {"email": email}, "done"),
        Turn("agent", f"Thank you, {name}, your booking {booking} is confirmed."),
        Turn("user", "That is a relief."),
        Turn("agent", "Goodbye, and take care."),
    )
    return Conversation(f"lockout-{number}", turns, LEAKY)


def write_references(folder):
    """The candidate has the same dialogues under other ids, so that a packed database holds one copy."""
    dialogues = starter_set(WORKFLOW).reference[::2][:20]
    write_reference(HERE / "clinic.reference", dialogues)
    write_reference(folder / "candidate.reference", renamed(dialogues, "candidate"))
    write_reference(folder / "hotel.reference", map(stay, range(20)), HOTEL)
    write_reference(HERE / "account.reference", [lockout(n, "reference") for n in range(20)], LEAKY)


def post(server, path, **body):
    return server.http.post(path, **body).raise_for_status().json()


def judge(server, conversations, prefix, agent_version):
    """Returns their ids."""
    own = renamed(conversations, prefix, agent_version=agent_version)
    send(server, own)
    wait_until_judged(server, names := [c.conversation_id for c in own])
    return names


def hold(server, conversation, name, roles):
    """`roles` gives unknown roles by a turn's position. Returns the records that mend the conversation."""
    events = turn_events([replace(conversation, conversation_id=name, agent_version="1.0")], start=START)
    send(server, [event | {"role": roles.get(place, event["role"])} for place, event in enumerate(events)])
    eventually(lambda: server.conversation(name)["status"] == "held", f"the hold on {name}")
    return {"turns": len(events), "mended": [events[place] for place in roles]}


def mark_change(server, workflow, agent_version, words, mark):
    window = get(server, "/v1/windows", workflow=workflow, agent_version=agent_version)["windows"][0]
    rank = next(n for n, change in enumerate(window["changes"], 1) if words in change["description"])
    marking = {"window": window["id"], "rank": rank, "mark": mark, "note": f"The team calls it {mark}."}
    post(server, "/v1/feedback/changes", json=marking)


def mark_conversation(server, name, mark):
    marking = {"mark": mark, "note": f"It went {mark}."}
    server.http.put(f"/v1/feedback/conversations/{name}", json=marking).raise_for_status()


def name_step(server, workflow, words, name):
    steps = get(server, f"/v1/references/{workflow}/versions/1")["steps"]
    step = next(step for step in steps if words in step)
    post(server, "/v1/feedback/names", json={"workflow": workflow, "step": step, "name": name})


def fill_hotel(server):
    """Version 2.0 skips the look-up and recovers, 3.0 drops a question, and 4.0 breaks each rule."""
    for rules in (GENERAL_RULES, DRAFT_RULES, (HERE / "rules.yaml").read_text()):
        post(server, "/v1/rules", content=rules)
    unchecked = [edited(c, {3: []}) for c in stays(10, 20, "voice")]
    curt = [edited(c, {10: [], 11: []}) for c in stays(60, 20)]
    judged = [
        *judge(server, stays(0, 10), "hotel-healthy", "1.0"),
        *judge(server, unchecked, "hotel-unchecked", "2.0"),
        *judge(server, curt, "hotel-curt", "3.0"),
        *judge(server, breaking_each_rule(), "hotel-broken", "4.0"),
    ]
    mark_change(server, HOTEL, "2.0", "get_booking", "wrong")
    mark_change(server, HOTEL, "3.0", OFFER_MORE, "fine")
    judged += judge(server, stays(30, 30), "hotel-recovered", "2.0")
    mark_conversation(server, "hotel-healthy-0", "fine")
    mark_conversation(server, "hotel-unchecked-0", "wrong")
    name_step(server, HOTEL, OFFER_MORE, "Offer more help")
    name_step(server, HOTEL, "get_booking", "Look the booking up")
    held = {"hotel-held-0": hold(server, stays(80, 1)[0], "hotel-held-0", {4: "concierge", 6: "action"})}
    return {"judged": judged, "held": held}


def fill_leaks(server):
    """Version 2.0 drops the step that gets a name, and 3.0 the step whose loss is marked fine."""
    post(server, "/v1/rules", content=LEAKY_RULES)
    live = [lockout(number, "judged") for number in range(20, 70)]
    judged = [
        *judge(server, live[:10], "account-healthy", "1.0"),
        *judge(server, [edited(c, {4: []}) for c in live[10:30]], "account-unwelcomed", "2.0"),
        *judge(server, [edited(c, {9: []}) for c in live[30:]], "account-unconfirmed", "3.0"),
    ]
    name_step(server, LEAKY, "Welcome back", "Ask for the PIN")
    mark_change(server, LEAKY, "3.0", "is confirmed", "fine")
    mark_conversation(server, "account-healthy-0", "fine")
    unknown_roles = {2: "caller", 3: "action", 5: "caller", 6: "action"}
    held = {
        "account-held-0": hold(server, lockout(70, "held"), "account-held-0", {1: "concierge"}),
        "account-held-1": hold(server, lockout(71, "reject"), "account-held-1", unknown_roles),
    }
    unfinished = renamed([lockout(72, "open")], "account-open", agent_version="1.0")
    events = turn_events(unfinished, start=START)
    # It stops between verify_email and reset_password.
    send(server, events[:8])
    return {
        "judged": judged,
        "held": held,
        "open": ["account-open-0"],
        "sent": events[:8],
        "not_yet_sent": events[8:],
    }


def answers(server, names):
    """What 0.2 added to a record, for every workflow."""
    feedback, incidents = get(server, "/v1/feedback"), get(server, "/v1/incidents")["incidents"]
    versions = get(server, "/v1/rules")["versions"]
    for version in versions:
        query = {"workflow": version["workflow"]} if version["workflow"] else {}
        version["file"] = server.http.get(f"/v1/rules/versions/{version['version']}/file", params=query).text
    return {
        "conversations": {name: get(server, f"/v1/conversations/{name}") for name in names},
        "incidents": [
            get(server, f"/v1/incidents/{one['id']}")
            | {"listed": get(server, f"/v1/incidents/{one['id']}/conversations")["conversations"]}
            for one in incidents
        ],
        "rule_versions": versions,
        "violations": get(server, "/v1/violations", limit=1_000)["violations"],
        "conversation_marks": feedback["conversations"],
        "change_marks": feedback["changes"],
        "names": feedback["names"],
    }


def take_leaks(record):
    """Move the leaky workflow's rows out of the record's lists."""

    def is_leaky(row):
        return row.get("workflow") == LEAKY or "account-held" in row.get("excerpt", "")

    lists = ("windows", "references", "rejects", "incidents", "rule_versions", "violations")
    leaks = {}
    for key in (*lists, "conversation_marks", "change_marks", "names"):
        leaks[key] = [row for row in record[key] if is_leaky(row)]
        record[key] = [row for row in record[key] if not is_leaky(row)]
    own = [name for name in record["conversations"] if name.startswith("account-")]
    return leaks | {"conversations": {name: record["conversations"].pop(name) for name in own}}


def check(record):
    """The tests would pass on much less, so make sure that the release stored what they are meant to meet."""
    leaks, kept = (
        record["leaks"],
        {k: v for k, v in record.items() if k not in ("leaks", "secrets", "personal")},
    )
    assert {"recovered", "marked_fine", None} == {incident["ending"] for incident in record["incidents"]}
    assert any(incident["concentrations"] for incident in record["incidents"])
    rules = set(re.findall(r"name: (\S+)", (HERE / "rules.yaml").read_text()))
    assert {violation["rule"] for violation in record["violations"]} == rules
    with zipfile.ZipFile(HERE / "account.reference") as reference:
        stored = {"reference": reference.read("dialogues.jsonl").decode(), "reject": leaks["rejects"]}
    for place in ("judged", "open", "held"):
        stored[place] = [leaks["conversations"][name] for name in leaks[place]]
    for place in PINS:
        assert [s for s in secrets_of(place).values() if str(s) not in str(stored[place])] == [], place
    assert leaks["conversations"]["account-open-0"]["turns"][-1]["arguments"] == {"email": "[email]"}
    assert len(record["personal"]) == 4
    assert [word for word in record["personal"] + record["secrets"] if word in json.dumps(kept)] == []
    for key in ("windows", "incidents"):
        changes = " ".join(change["description"] for row in leaks[key] for change in row["changes"])
        assert "Ask for the PIN" in changes
        assert "is confirmed" in changes


def fill(folder, url):
    references = f"{folder / 'hotel.reference'},{HERE / 'account.reference'}"
    with Server(
        folder, database=url, reference=references, window=10, idle_seconds=CENTURY_SECONDS
    ) as server:
        hotel, leaky = fill_hotel(server), fill_leaks(server)
    with clinic_at_work(HERE, folder, url) as (record, server):
        added = answers(
            server, [*hotel["judged"], *hotel["held"], *leaky["judged"], *leaky["held"], *leaky["open"]]
        )
        steps = get(server, f"/v1/references/{LEAKY}/versions/1")["steps"]
    record["conversations"] |= added.pop("conversations")
    record |= added | {"with_tools": hotel["judged"], "held": hotel["held"]}
    record["leaks"] = {"workflow": LEAKY, **leaky, "steps": steps, **take_leaks(record)}
    record["secrets"] = [str(secret) for place in PINS for secret in secrets_of(place).values()]
    quoted = {*CUSTOMERS.split(), *(code for number in range(20) for code in codes_of(number))}
    record["personal"] = [word for step in steps for word in re.findall(r"\w+", step) if word in quoted]
    check(record)
    return record


if __name__ == "__main__":
    make(HERE, COMMIT, CONFIG, write_references, fill)
