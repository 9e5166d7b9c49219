"""A log gives the same conversations through a file and through the service."""

import json
import random

import pytest

from offscript.settings import Settings
from offscript.store import schema
from offscript_consumers.assembly.visits import Patience
from offscript_consumers.sources.reading import HELD_BACK
from tests.support.offscript import invoke
from tests.support.rig import on_sqlite
from tests.support.samples import read, script
from tests.support.traffic import write_lines

START, DAY = 1_770_000_000, 86_400


def as_turns(rng, _, visit):
    records = [{"role": role, "text": text, "timestamp": time} for role, text, time in visit]
    records[-1]["end"] = rng.random() < 0.5
    if rng.random() < 0.2:
        rng.choice(records[1:])["role"] = "wizard"
    return records


def as_calls(rng, earlier, visit):
    """A history has the earlier visits too, or it is trimmed."""
    told = [
        {"role": "assistant" if role == "agent" else role, "content": text}
        for role, text, _ in earlier + visit
    ]
    first = rng.choice([0, max(len(earlier) - 2, 0), len(earlier)])
    return [
        {
            "timestamp": time,
            "request": {"messages": told[first:n]},
            "response": {"choices": [{"message": told[n]}]},
        }
        for n, (role, _, time) in enumerate(visit, len(earlier))
        if role == "agent"
    ]


def as_transcript(_, earlier, visit):
    return [
        {
            "timestamp": visit[-1][2],
            "turns": [{"role": role, "text": text} for role, text, _ in earlier + visit],
        }
    ]


def as_turns_and_transcript(_, __, visit):
    turns = [{"role": role, "text": text, "timestamp": time} for role, text, time in visit]
    return turns + as_transcript(None, [], visit)


def as_rasa_session(_, __, visit):
    said = [
        {"event": "bot" if role == "agent" else role, "text": text, "timestamp": at}
        for role, text, at in visit
    ]
    return [{"event": "session_started", "timestamp": visit[0][2]}, *said]


def random_log(seed):
    rng, log, whole = random.Random(seed), [], (as_transcript, as_turns_and_transcript)
    for customer in range(40):
        form = rng.choice([as_turns, as_turns, as_calls, as_rasa_session, *whole])
        name = {"sender_id" if form is as_rasa_session else "conversation_id": f"c-{customer}"}
        time, earlier = START + customer, []
        for _ in range(rng.randint(1, 4)):
            time += rng.choice([4_000, DAY] if form in whole else [3, 60, 1_000, 4_000, DAY])
            visit = [
                (
                    ("user", "agent")[n % 2],
                    f"Turn {len(earlier) + n} of {customer}",
                    time := time + rng.randint(1, 20),
                )
                for n in range(2 * rng.randint(1, 3))
            ]
            log += [name | record for record in form(rng, earlier, visit)]
            earlier += visit
    log += rng.sample([record for record in log if record.get("role") != "wizard"], 10)
    # Records overtake each other by up to half a minute.
    return sorted(log, key=lambda record: record["timestamp"] + rng.uniform(0, 30))


@on_sqlite
@pytest.mark.parametrize("seed", range(5))
def test_a_file_and_the_service_give_the_same_conversations(new_rig, seed):
    log = random_log(seed)
    conversations, account = read(log)
    in_file = [
        ("unmatched", c.as_json() | {"conversation_id": c.conversation_id.partition("#")[0]})
        for c in conversations
    ]
    in_file += [("held", timed.conversation.as_json()) for timed in account.held.values()]
    rig = new_rig(reference=[], grace_seconds=Patience().grace_seconds)
    rig.post(log)
    # The wait runs out twice: for each id, and then for its last visit.
    for _ in range(2):
        with rig.parts.database.write() as connection:
            connection.execute(schema.conversations.update().values(due_at=0))
        rig.settle()
    in_service = [(row.status, row.assembled) for row in rig.rows(schema.conversations)]
    assert len(in_file) > 45
    assert account.skipped[HELD_BACK]
    assert sorted(in_file, key=json.dumps) == sorted(in_service, key=json.dumps)


def test_files_are_read_with_the_service_s_default_patience():
    assert Settings().patience == Patience()


def turn(role, text, after, **fields):
    return {"conversation_id": "+15550100", "role": role, "text": text, "timestamp": START + after, **fields}


def test_check_judges_each_visit_of_a_returning_customer_alone(tmp_path):
    (rules := tmp_path / "rules.yaml").write_text(
        "- {name: login-first, step: pay, after: login}\n- {name: one-payment, step: pay, at_most: 1}"
    )
    log = [turn("user", "Pay it", 0), turn("tool_call", "login", 1), turn("tool_call", "pay", 2)]
    log += [turn("user", "Pay again", DAY), turn("tool_call", "pay", DAY + 1)]
    done = json.loads(
        invoke("check", write_lines(tmp_path / "log.jsonl", log), "--rules", rules, "--json").stdout
    )
    assert (done["conversations"], [(v["rule"], v["turn"]) for v in done["violations"]]) == (
        2,
        [("login-first", 1)],
    )


@pytest.mark.parametrize(
    ("command", "one_visit", "two_visits"),
    [
        ("convert log", '"text": "Yes?"}, {"role": "user"', '"text": "Yes?"}]'),
        ("compare log log", "log, 1 conversation", "log, 2 conversations"),
        ("rules suggest log", "1 conversation", "2 conversations"),
        ("reference build log --name desk --out desk.reference", "got 1", "got 2"),
        ("evaluate log --donors log", "has 1 correct", "has 2 correct"),
    ],
)
def test_every_command_splits_visits_with_the_settings_patience(tmp_path, command, one_visit, two_visits):
    log = [turn("user", "Hi", 0), turn("agent", "Yes?", 1), turn("user", "Back", DAY)]
    write_lines(tmp_path / "log", [*log, turn("agent", "Again?", DAY + 1)])
    for settings, words in (({}, two_visits), ({"idle_seconds": 2 * DAY}, one_visit)):
        done = invoke(*command.split(), cwd=tmp_path, **settings)
        assert words in done.stdout + done.stderr


def test_a_rejected_record_holds_back_only_its_visit():
    log = [turn("user", "Hi", 0), turn("wizard", "Lost", 1), turn("user", "Back", DAY)]
    (kept,), account = read(log)
    (held,) = (timed.conversation for timed in account.held.values())
    assert [(c.turns[0].text, c.gap, account.is_held(c)) for c in (held, kept)] == [
        ("Hi", 1, True),
        ("Back", None, False),
    ]


def test_whole_conversations_under_one_id_stay_apart_even_if_they_begin_alike():
    turns = [{"role": role, "text": "Hi"} for role in ("user", "agent", "user")]
    assert script([{"conversation_id": "1", "turns": turns[:n]} for n in (2, 3)]) == [
        "u:Hi | a:Hi",
        "u:Hi | a:Hi | u:Hi",
    ]
