"""How long the guard and the search take over HTTP, and declared rules in one process."""

import gzip
import json
import logging
import random
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from timeit import repeat, timeit

import numpy as np

import offscript
from benchmarks.workbench import Workbench, distinct
from offscript import Conversation, Turn
from offscript.detector import Dialogue, Says, Score
from offscript.integrations import Guard
from offscript.monitor.verdict import Verdict
from offscript.references.embedding import checked
from offscript.rules.declared import Declared, Rules
from offscript.rules.parsing import rules_in
from offscript.similarity.sketch import Sketches
from offscript.store import schema
from offscript.store.database import CONVERSATIONS, Database
from offscript.store.queries import insert_rows
from tests.support.offscript import Server
from tests.support.processes import eventually
from tests.support.traffic import encoded, turn_events

GUARD_TURNS, GUARD_REQUESTS = 20, 500
STORED, QUERIES, NEIGHBOURS = 100_000, 20, 10
ORDINARY_RULES = """
rules:
  - {name: profile-first, step: [book_reservation, send_certificate], after: get_user_details}
  - {name: look-up-first, step: [update_*, cancel_*], after: get_reservation_details, same: reservation_id}
  - {name: cancel-once, step: cancel_reservation, at_most: 1, same: reservation_id}
  - {name: fixed-once-cancelled, step: update_*, not_after: cancel_reservation, same: reservation_id}
  - {name: one-certificate, step: send_certificate, at_most: 1}
  - {name: small-certificate, step: send_certificate, only_if: args.amount <= 200}
  - name: insured
    step: cancel_reservation
    same: reservation_id
    only_if: last.get_reservation_details.insurance == "yes"
"""


def guard(bench: Workbench) -> None:
    for corpus, (name, own) in product(("star", "tau") if bench.data else ("star",), bench.both().items()):
        topic = bench.broker.new_topic(6)
        long_enough = [c for c in bench.dialogues(corpus) if len(c.turns) >= GUARD_TURNS][:20]
        settings = bench.broker.flags(topic) | {"database": bench.postgres.new_database()}
        with own.server(corpus, **settings) as server:
            eventually(lambda topic=topic: bench.group_is_stable(topic), "the group")
            idle = _guard_milliseconds(server, long_enough)
            load = distinct(bench.traffic(corpus, 40_000 if corpus == "star" else 30_000))
            bench.broker.produce(topic, encoded(turn_events(load)))
            server.wait_for_scores(1, seconds=300)
            loaded = _guard_milliseconds(server, long_enough)
            assert server.metric("scoring_backlog_conversations"), "the load ended before the requests did"
        print(f"guard, {corpus}, {name}: idle {idle}; under full load {loaded}", flush=True)


def rules(bench: Workbench) -> None:
    """The baseline is reading the same records."""
    if not bench.data:
        return
    records = _usual_runs(bench.data)
    twenty, log = offscript.load_rules(bench.rules()), checked(records)
    checking, reading = (
        [seconds / len(log) * 1000 for seconds in repeat(work, timer=time.process_time, number=1)]
        for work in (lambda: twenty.outcomes(log), lambda: checked(records))
    )
    print(
        f"{len(twenty.declared)} rules: {min(checking):.2f} ms,",
        f"{min(checking) / min(reading):.1f} times reading;",
        f"{checking[0]:.2f} ms before any text has been masked or any result read",
        flush=True,
    )


def _usual_runs(data: Path) -> list[dict]:
    with gzip.open(data / "tau/airline/whole_results.jsonl.gz") as lines:
        return [record for record in map(json.loads, lines) if 25 <= len(record["turns"]) <= 35]


def tenfold(bench: Workbench) -> None:
    """Reading, masking and judging airline runs, with cached vectors, if one thing is ten times as large."""
    if not bench.data:
        return
    runs, correct = checked(_usual_runs(bench.data)[:20]), bench.dialogues("tau")[:100]
    twenty, reference = offscript.load_rules(bench.rules()), offscript.build_reference(correct)
    renamed = [replace(rule, name=f"{rule.name}-{n}") for rule in twenty.declared for n in range(10)]
    cases = {
        "usual": (runs, twenty, reference),
        "conversation": ([replace(c, turns=c.turns * 10) for c in runs], twenty, reference),
        "results": ([replace(c, turns=tuple(map(_padded, c.turns))) for c in runs], twenty, reference),
        "rules": (runs, Rules(renamed, None, offscript.load_encoder), reference),
        "reference": (runs, twenty, offscript.build_reference(correct * 10)),
    }
    for name, (log, declared, own) in cases.items():
        scoring, checking = (
            min(repeat(partial(work, log), timer=time.process_time, number=1, repeat=3)) / len(log) * 1000
            for work in (own.score, declared.check)
        )
        print(f"ten times, {name}: the reference {scoring:.1f} ms, the rules {checking:.1f} ms", flush=True)


def _padded(turn: Turn) -> Turn:
    if not (turn.result or "").startswith("{"):
        return turn
    result = json.loads(turn.result)
    return replace(turn, result=json.dumps(result | {"earlier": [result] * 9}))


def integrations(bench: Workbench) -> None:
    """Each call of the airline's runs, in order. The baseline is parsing the same messages' JSON."""
    for policy, way in product(("ordinary", "airline"), ("decorator", "messages")) if bench.data else ():
        # A new process starts with empty caches, and each call's least time leaves out the machine's load.
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
            times = np.min(list(pool.map(partial(_time_calls, bench.data, policy), [way] * 5)), axis=0)
        for name, share in (("median", 0.5), ("p99", 0.99)):
            checking, parsing = np.quantile(times, share, axis=0)
            print(
                f"{policy} rules, {way}, {name}: {checking:.2f} ms, {checking / parsing:.0f} times parsing",
                flush=True,
            )


def _airline_rules() -> list[Declared]:
    declared = offscript.load_rules(Path(__file__).parents[1] / "examples/airline_rules.yml").declared
    return [d for d in declared if not d.rule.confirmed and Says not in map(type, d.rule.steps)]


def _time_calls(data: Path, policy: str, way: str) -> list[list[float]]:
    with gzip.open(data / "tau/airline/whole_results.jsonl.gz") as lines:
        log = checked(map(json.loads, lines))
    logging.getLogger("offscript.integrations").disabled = True
    guard = Guard(rules_in(ORDINARY_RULES, "the rules", offscript.load_encoder))
    if policy == "airline":
        guard = Guard(Rules(_airline_rules(), None, offscript.load_encoder))
    times = []
    for conversation in log:
        messages, session = [], guard.session(metadata=conversation.metadata)
        for number, turn in enumerate(conversation.turns):
            if turn.role != "tool_call":
                messages.append({"role": turn.role, "content": turn.text})
                session.add(*messages[-1:] if way == "decorator" else ())
                continue
            call = {"id": str(number), "name": turn.text, "args": turn.arguments}
            messages.append({"role": "assistant", "tool_calls": [call]})
            check = partial(guard.refusal, messages, call, conversation.metadata)
            if way == "decorator":
                check = partial(guard.tool(_replaying(turn)), **turn.arguments)
            works = (check, partial(json.loads, json.dumps(messages)))
            with session:
                times.append([timeit(work, timer=time.thread_time, number=1) * 1000 for work in works])
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": turn.result or ""})
    return times


def _replaying(call: Turn) -> Callable[..., str]:
    def tool(**_: object) -> str:
        return call.result or ""

    tool.__name__ = call.text
    return tool


def _guard_milliseconds(server: Server, conversations: list[Conversation]) -> str:
    """Each request ends in a turn that the service has never seen."""

    def request(conversation: Conversation) -> float:
        (new,) = distinct([replace(conversation, turns=conversation.turns[GUARD_TURNS - 1 : GUARD_TURNS])])
        body = json.dumps(
            replace(conversation, turns=conversation.turns[: GUARD_TURNS - 1] + new.turns).as_json()
        )
        return server.http.post("/v1/guard", content=body).raise_for_status().elapsed.total_seconds() * 1000

    for conversation in conversations:
        request(conversation)
    times = [request(conversations[number % len(conversations)]) for number in range(GUARD_REQUESTS)]
    floor = np.median([server.http.get("/healthz").elapsed.total_seconds() * 1000 for _ in range(50)])
    return (
        f"median {np.median(times):.1f} ms, p99 {np.quantile(times, 0.99):.1f} ms (/healthz {floor:.1f} ms)"
    )


def search(bench: Workbench) -> None:
    """The stored conversations are each pieced together from three real ones."""
    dialogues, rng = bench.dialogues("star")[:400], random.Random(0)
    turns = list(dict.fromkeys(turn for dialogue in dialogues for turn in dialogue.turns))
    numbers = {turn: number for number, turn in enumerate(turns)}
    vectors = offscript.load_encoder(bench.encoder).encode([turn.text for turn in turns])

    def pieced() -> list[int]:
        thirds = (np.array_split([numbers[t] for t in rng.choice(dialogues).turns], 3)[n] for n in range(3))
        return np.concatenate(list(thirds)).tolist()

    def conversation(name: int, path: list[int]) -> Conversation:
        return Conversation(str(name), tuple(turns[number] for number in path))

    stored, queries = [pieced() for _ in range(STORED)], [pieced() for _ in range(QUERIES)]
    signed = [Sketches.of(Dialogue(conversation(0, p).turns, vectors[p])) for p in stored + queries]
    exact = Sketches(
        *(
            np.concatenate([getattr(s, part) for s in signed[:STORED]])
            for part in ("content", "order", "manner")
        )
    )
    truths = {
        "procedural": [exact.distances(query) for query in signed[STORED:]],
        "published": [_published_distances(vectors[path] @ vectors.T, stored) for path in queries],
    }
    rows = [(n, conversation(n, path).as_json(), signed[n].packed()) for n, path in enumerate(stored)]
    for url in (bench.postgres.new_database(), f"sqlite:///{bench.home}/search.db"):
        with bench.server("star", database=url) as server:
            _store(url, rows)
            for method, distances in truths.items():
                seconds, recalls = [], []
                for path, truth in zip(queries, distances, strict=True):
                    started = time.perf_counter()
                    found = server.http.post(
                        f"/v1/similar?method={method}", json=conversation(0, path).as_json()
                    ).json()
                    seconds.append(time.perf_counter() - started)
                    assert found["searched"] == STORED
                    tenth = np.sort(truth)[NEIGHBOURS - 1]
                    recalls += [truth[int(other["conversation_id"])] <= tenth for other in found["similar"]]
                print(
                    f"search of {STORED:,}, {url.split(':')[0]}, {method}:",
                    f"median {np.median(seconds):.2f} s, slowest {max(seconds):.2f} s;",
                    f"recall of the nearest {NEIGHBOURS}: {np.mean(recalls):.1%}",
                    flush=True,
                )


def _published_distances(similarity: np.ndarray, stored: list[list[int]]) -> np.ndarray:
    """FlowScore from one query to every stored conversation, given its turns' cosines with all turns."""
    joined, lengths = np.concatenate(stored), np.array([len(path) for path in stored])
    starts = np.cumsum(lengths) - lengths
    precision = np.add.reduceat(similarity.max(axis=0)[joined], starts) / lengths
    recall = np.mean([np.maximum.reduceat(row[joined], starts) for row in similarity], axis=0)
    return 1 - 2 * precision * recall / (precision + recall)


def _store(url: str, rows: list[tuple[int, dict, bytes]]) -> None:
    """Straight into the tables, because scoring them all would take an hour."""
    now = time.time()
    closed = {
        "status": "scored",
        "revision": 1,
        "clock": "none",
        "ended": True,
        "named": True,
        "has_text": True,
    }
    closed |= dict.fromkeys(("last_event_at", "due_at", "created_at"), now)
    scored = {
        "segment": 1,
        "window": 1,
        "finished_at": now,
        "scored_at": now,
        "published_likelihood": 0,
        "shadow": False,
    }
    scored["score"] = Score(0, None)
    window = dict.fromkeys(("started_at", "ended_at", "closed_at"), now) | {
        "alerting": False,
        "shadow": False,
    }
    tables = {
        schema.segments: [
            {"id": 1, "reference": 1, "agent_version": "1", "scored": 0, "last_scored_at": now}
        ],
        schema.windows: [{"id": 1, "segment": 1, "verdict": Verdict("ok", len(rows), 0, 1), **window}],
        schema.conversations: [{"id": n, "assembled": assembled, **closed} for n, assembled, _ in rows],
        schema.scores: [{"conversation": n, "position": n, **scored} for n, _, _ in rows],
        schema.sketches: [{"conversation": n, "reference": 1, "signature": packed} for n, _, packed in rows],
    }
    with closing(Database(url)) as database, database.write(CONVERSATIONS) as connection:
        for table, own in tables.items():
            insert_rows(connection, table, own)
        connection.exec_driver_sql("ANALYZE")
