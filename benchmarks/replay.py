"""Replay a workflow over real Kafka: half as the reference, then the other half, then its forks.

python -m benchmarks.replay DATA/star/hotel_book DATA/tau/airline
"""

import random
import sys
import tempfile
from pathlib import Path

import offscript
from benchmarks.corpus import load_workflow, typed
from tests.support.broker import Broker
from tests.support.offscript import Server
from tests.support.traffic import encoded, renamed, turn_events

WINDOW = 35


def replay(broker: Broker, folder: Path, scratch: Path) -> None:
    workflow, rng = load_workflow(folder), random.Random(0)
    correct, healthy = workflow.halves(rng)
    healthy, forks = healthy[: len(healthy) // WINDOW * WINDOW], rng.sample(workflow.forks, 2 * WINDOW)
    offscript.save_reference(offscript.build_reference(correct, name=workflow.name), scratch / "reference")
    topic, sent = broker.new_topic(), []
    with Server(scratch, reference=scratch / "reference", window=WINDOW, **broker.flags(topic)) as server:
        for name, dialogues in (("healthy", healthy), ("forked", forks)):
            conversations = renamed(typed(dialogues), name)
            broker.produce(topic, encoded(turn_events(conversations)))
            sent += conversations
            windows = server.wait_for_windows(len(sent) // WINDOW, seconds=600)
        whole = sum(len(server.conversation(c.conversation_id)["turns"]) == len(c.turns) for c in sent)
        print(
            f"{workflow.name}: reference of {len(correct)}; {sum(len(c.turns) for c in sent)} turn events; "
            f"{whole} of {len(sent)} conversations whole; "
            f"{server.metric('records_rejected_total'):.0f} rejects"
        )
    for number, window in enumerate(windows):
        print(
            f"  {'healthy' if number < len(healthy) // WINDOW else 'forked':8}",
            f"FlowKL {window['flowkl']:.3f}  threshold {window['threshold']:.3f}",
            f" published {window['flowkl_published']:.2f}  {window['status']}  alerting {window['alerting']}",
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home, Broker(Path(home)) as started:
        for argument in sys.argv[1:]:
            replay(started, Path(argument), Path(tempfile.mkdtemp(dir=home)))
