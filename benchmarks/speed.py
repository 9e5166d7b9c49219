"""Speed and memory, each against a baseline in the same run. Linux only.

python -m benchmarks.speed [--data DATA] [--encoder MODEL] [--other COMMAND] [PART...]

COMMAND is the `offscript` of another installation, to compare with in throughput, cached and guard.
With DATA, short turns come from its star corpus and long ones from tau; without it, from the starter sets.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks import events, footprint, growth, latency, throughput
from benchmarks.workbench import Workbench
from tests.support.broker import Broker
from tests.support.postgres import Postgres

PARTS = {
    "throughput": throughput.against_sentence_transformers,
    "cached": throughput.cached,
    "copies": throughput.two_copies,
    "database": throughput.without_embedding,
    "memory": footprint.memory,
    "scrape": footprint.scrape,
    "growth": growth.growth,
    "reference": footprint.large_reference,
    "guard": latency.guard,
    "events": events.delay,
    "rules": latency.rules,
    "tenfold": latency.tenfold,
    "integrations": latency.integrations,
    "search": latency.search,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--data", type=Path)
    parser.add_argument("--encoder")
    parser.add_argument("--other", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as home, Broker(Path(home)) as broker, Postgres() as postgres:
        bench = Workbench(Path(home), broker, postgres, arguments.data, arguments.encoder, arguments.other)
        for part in arguments.parts:
            PARTS[part](bench)
