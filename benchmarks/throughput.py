"""Turns per second."""

import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from statistics import harmonic_mean, median
from threading import Barrier, Event

import psycopg

import offscript
from benchmarks.workbench import Workbench, distinct, turns_in
from offscript import Conversation
from offscript.store.database import CONVERSATIONS, lock_key

TURNS = {"star": 40_000, "tau": 15_000}
# The encoders read one conversation in this many before the pipeline's run, and as many after it,
# because a shared machine's speed wanders.
ENCODED_SHARE = 10
PAIRS = 5


def texts_per_second(encode: Callable, conversations: list[Conversation]) -> float:
    texts = [turn.text for conversation in conversations for turn in conversation.turns]
    encode([f"{text} again" for text in texts[:64]])
    started = time.perf_counter()
    encode(texts)
    return len(texts) / (time.perf_counter() - started)


def against_sentence_transformers(bench: Workbench) -> None:
    from sentence_transformers import SentenceTransformer

    baseline = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    encoders = partial(baseline.encode, batch_size=64), offscript.load_encoder(bench.encoder).encode
    for corpus, turns in TURNS.items() if bench.data else [("star", TURNS["star"])]:
        traffic = distinct(bench.traffic(corpus, turns))
        before = [texts_per_second(encode, traffic[0::ENCODED_SHARE]) for encode in encoders]
        pipeline, *other = (own.turns_per_second(corpus, traffic, [None]) for own in bench.both().values())
        after = [texts_per_second(encode, traffic[1::ENCODED_SHARE]) for encode in encoders]
        theirs, ours = map(harmonic_mean, zip(before, after, strict=True))
        print(
            f"{corpus}, distinct texts: sentence-transformers {theirs:.0f}; our encoder {ours:.0f} "
            f"({ours / theirs:.2f}x); pipeline {pipeline:.0f} ({pipeline / theirs:.2f}x, "
            f"{pipeline / ours:.0%} of our encoder)",
            *(f"and the other {rate:.0f} ({rate / theirs:.2f}x)" for rate in other),
            flush=True,
        )
        with_rules = bench.turns_per_second(corpus, bench.traffic(corpus, turns), [None], rules=bench.rules())
        print(f"{corpus}, rules alone: pipeline {with_rules:.0f} ({with_rules / theirs:.2f}x)", flush=True)
        if corpus == "star":
            natural = bench.turns_per_second(corpus, bench.traffic(corpus, 17_000), [None])
            print(f"{corpus}, natural repeats: pipeline {natural:.0f} ({natural / theirs:.2f}x)", flush=True)


def two_copies(bench: Workbench) -> None:
    ratios = []
    for _ in range(PAIRS):
        one = bench.turns_per_second("star", distinct(bench.traffic("star", 20_000)), [0])
        two = bench.turns_per_second("star", distinct(bench.traffic("star", 40_000)), [0, 1])
        ratios.append(two / one)
        print(f"one core each: one copy {one:.0f}; two copies {two:.0f} ({two / one:.2f}x)", flush=True)
    ceiling = _encoders_alone(bench, [0, 1]) / _encoders_alone(bench, [0])
    print(f"median {median(ratios):.2f}x; two encoders that share nothing reach {ceiling:.2f}x", flush=True)


def _encoders_alone(bench: Workbench, cores: list[int]) -> float:
    """Virtual cores may be two threads of one real core, which no program can double its speed on."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, context.Pool(len(cores)) as pool:
        traffic, together = distinct(bench.traffic("star", 6_000)), manager.Barrier(len(cores))
        return sum(pool.starmap(_encode_on, [(core, bench.encoder, traffic, together) for core in cores], 1))


def _encode_on(core: int, model: str | None, traffic: list[Conversation], together: Barrier) -> float:
    os.sched_setaffinity(0, {core})
    encoder = offscript.load_encoder(model)
    together.wait()
    return texts_per_second(encoder.encode, traffic)


def _repeated(bench: Workbench, turns: int) -> list[Conversation]:
    """Thirty dialogues over and over, so that every vector comes from the cache."""
    traffic = bench.traffic("star", turns)
    return [replace(c, turns=traffic[number % 30].turns) for number, c in enumerate(traffic)]


def cached(bench: Workbench) -> None:
    for _ in range(3):
        traffic = _repeated(bench, 40_000)
        rates = {name: own.turns_per_second("star", traffic, [None]) for name, own in bench.both().items()}
        print("cached vectors:", *(f"{name} {rate:.0f};" for name, rate in rates.items()), flush=True)


def without_embedding(bench: Workbench) -> None:
    for cores in ([0], [0, 1], [0, 1, 0, 1]):
        _writers(bench, _repeated(bench, 80_000), cores)


def _writers(bench: Workbench, traffic: list[Conversation], cores: list[int]) -> None:
    turns, done = turns_in(traffic), Event()
    with (
        psycopg.connect(bench.postgres.new_database(), autocommit=True) as watcher,
        ThreadPoolExecutor() as pool,
    ):
        sizes = partial(watcher.execute, "SELECT sum(pg_database_size(oid)) FROM pg_database")
        cpu, size = bench.postgres.cpu_seconds(), sizes().fetchone()[0]
        locks = pool.submit(_seconds_of_locks, watcher, done)
        try:
            rate = bench.turns_per_second("star", traffic, cores)
        finally:
            done.set()
        alone, waiting = (seconds * rate / turns for seconds in locks.result())
        print(
            f"without embedding, {len(cores)} copies: pipeline {rate:.0f};",
            f"PostgreSQL {turns / (bench.postgres.cpu_seconds() - cpu):.0f} turns for each CPU second;",
            f"one writer excludes the rest {alone:.1%} of the time, and {waiting:.2f} wait for a lock;",
            f"{(sizes().fetchone()[0] - size) / turns:.0f} bytes a turn",
            flush=True,
        )


def _seconds_of_locks(connection: psycopg.Connection, done: Event) -> tuple[float, float]:
    """For how long the writers' common lock was exclusive, and the sum of all waits for any lock."""
    query = """SELECT count(*) FILTER (WHERE objid = %s AND mode = 'ExclusiveLock' AND granted),
        count(*) FILTER (WHERE NOT granted) FROM pg_locks"""
    alone, waited, last = 0.0, 0.0, time.perf_counter()
    while not done.wait(0.02):
        held, waiting = connection.execute(query, [lock_key(CONVERSATIONS)]).fetchone()
        passed, last = time.perf_counter() - last, time.perf_counter()
        alone, waited = alone + held * passed, waited + waiting * passed
    return alone, waited
