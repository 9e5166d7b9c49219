"""Memory, scrapes of a large database, and large references."""

import re
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

import psycopg

import offscript
from benchmarks.workbench import Workbench, distinct
from tests.support.offscript import COMMAND
from tests.support.processes import eventually
from tests.support.traffic import encoded, json_lines, renamed, turn_events, write_lines

OPEN_CONVERSATIONS, ROUNDS, TURNS_PER_ROUND = 100_000, 5, 160_000

# Copies the one real window, and its scores, into 200 segments of 50 windows each.
MULTIPLY = """
INSERT INTO segments
    SELECT n, reference, 'v' || n, 5000, last_scored_at FROM segments, generate_series(2, 200) n;
INSERT INTO windows
    (id, segment, started_at, ended_at, closed_at, alerting, shadow, flowkl_published, verdict)
    SELECT n, 1 + (n - 1) % 200, started_at, ended_at, closed_at, alerting, shadow, flowkl_published, verdict
    FROM windows, generate_series(2, 10000) n;
INSERT INTO alerts (segment, state, last_window, last_judged_window, last_drifted_window)
    SELECT n, '{"firing": true}', 9800 + n, 9800 + n, 9800 + n FROM generate_series(2, 200) n;
INSERT INTO conversations
    (id, status, revision, clock, last_event_at, ended, named, due_at, created_at, has_text)
    SELECT n, 'scored', 1, 'none', n, true, true, n, 2e9, true FROM generate_series(101, 1000000) n;
ALTER TABLE scores DISABLE TRIGGER ALL;
INSERT INTO scores
    (conversation, segment, "window", "position", finished_at, scored_at, published_likelihood, score, shadow)
    SELECT n, 1 + ((n - 1) / 100) % 200, 1 + (n - 1) / 100, -n, n, n, 0,
        '{"surprise": 0, "off_track_turn": null}', false
    FROM generate_series(101, 1000000) n;
ANALYZE;
"""


def megabytes(pid: int, field: str) -> float:
    return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def memory(bench: Workbench) -> None:
    """A million turns. Most repeat, to spare the time; the distinct ones overflow the cache of vectors."""
    topic = bench.broker.new_topic(6)
    settings = bench.broker.flags(topic) | {"database": bench.postgres.new_database(), "idle_seconds": 86_400}
    usual = bench.traffic("star", TURNS_PER_ROUND)
    usual = [replace(c, turns=usual[number % 100].turns) for number, c in enumerate(usual)]
    opening = [{"role": "user", "text": "Hello"}, {"role": "agent", "text": "How can I help?"}]
    with bench.server("star", **settings) as server:
        sizes = [megabytes(server.process.pid, "VmRSS")]
        unfinished = (
            {"conversation_id": f"open-{n}", **turn} for n in range(OPEN_CONVERSATIONS) for turn in opening
        )
        bench.broker.produce(topic, encoded(unfinished))
        for number in range(ROUNDS):
            fresh = 2_200 if number == 0 else 100
            traffic = renamed(distinct(usual[:fresh]) + usual[fresh:], f"round-{number}")
            bench.broker.produce(topic, encoded(turn_events(traffic)))
            server.wait_for_scores((number + 1) * len(usual), seconds=1_800)
            sizes.append(megabytes(server.process.pid, "VmRSS"))
        print(
            f"memory over {server.metric('records_read_total'):,.0f} turns with",
            f"{server.metric('open_conversations'):,.0f} conversations open, in MB:",
            *(f"{size:.0f}" for size in sizes),
            f"(peak {megabytes(server.process.pid, 'VmHWM'):.0f})",
            flush=True,
        )


def scrape(bench: Workbench) -> None:
    database = bench.postgres.new_database()

    def milliseconds() -> float:
        return median(server.http.get("/metrics").elapsed.total_seconds() * 1000 for _ in range(21))

    with bench.server("star", database=database, sequential_alert=False) as server:
        server.http.post("/v1/events", content=json_lines(bench.traffic("star", 5_000)[:100]))
        eventually(server.windows, "the first window")
        small = milliseconds()
        with psycopg.connect(database, autocommit=True) as connection:
            connection.execute(MULTIPLY)
        assert server.metric("window_conversations") == 200 * 100
        print(
            f"scrape: {small:.0f} ms with one segment; {milliseconds():.0f} ms with 200 and a million scores",
            flush=True,
        )


def large_reference(bench: Workbench) -> None:
    dialogues = bench.dialogues("star")[:150]
    many = distinct(renamed((dialogues * 100)[:10_000], "d"))
    encoder, texts = offscript.load_encoder(bench.encoder), [turn.text for c in many for turn in c.turns]
    started = time.perf_counter()
    encoder.encode(texts[:5_000])
    embedding = (time.perf_counter() - started) * len(texts) / 5_000

    out, started = bench.home / "large.reference", time.perf_counter()
    build = ["reference", "build", write_lines(bench.home / "many.jsonl", many), "--name", "x", "--out", out]
    # A process of its own, so that the peak is the build's alone.
    peak = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True, capture_output=True);"
    peak += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss >> 10)"
    command = [sys.executable, "-c", peak, *COMMAND, *build, "--encoder", encoder.name]
    used = int(subprocess.run(command, check=True, capture_output=True).stdout)
    seconds = time.perf_counter() - started

    def scoring_seconds(reference: offscript.Reference) -> float:
        reference.score(dialogues)
        started = time.perf_counter()
        reference.score(dialogues * 5)
        return time.perf_counter() - started

    small = scoring_seconds(offscript.build_reference(dialogues[:100], encoder=encoder))
    large = scoring_seconds(offscript.load_reference(out))
    print(
        f"10,000 dialogues: built in {seconds:.0f} s and {used} MB (embedding them all: {embedding:.0f} s);",
        f"with cached vectors it scores at {small / large:.0%} of the speed of 100",
        flush=True,
    )
