"""Files in the exact shapes of the DialFork data set, filled with the starter dialogues."""

import csv
import json

import pyarrow
from pyarrow import parquet

from tests.support.processes import ROOT

LONG_NAMES = {
    "WIC": "workflow_identity_corruption",
    "SSPC": "step_selection_policy_corruption",
    "GR": "goal_replacement",
    "CSC": "conflicting_system_constraints",
}


def rows():
    """A task with a train split of 24, and one as small as DialFork's smallest. Both have train forks."""
    found = []
    for task, size, first in (("clinic_appointment", 48, 1000), ("order_return", 8, 2000)):
        correct, forks = (
            [
                json.loads(line)
                for line in (ROOT / "reference_sets" / task / name).read_text(encoding="utf-8").splitlines()
            ]
            for name in ("conformant.jsonl", "forks.jsonl")
        )
        forked = sorted({fork["source"] for fork in forks})[: size // 2]
        correct.sort(key=lambda dialogue: dialogue["conversation_id"] not in forked)
        for number, source in enumerate(correct[:size], first):
            shared = {"task": task, "domain": task, "dialog_id": number}
            shared["task3_split"] = "train" if number == first or number > first + size // 2 else "test"
            found.append(_row(f"{number}-conformant", shared, source, None))
            own = (fork for fork in forks if fork["source"] == source["conversation_id"])
            found += [_row(f"{number}-{fork['type']}-k{fork['k']}", shared, fork, fork) for fork in own]
    return found


def _row(name, shared, dialogue, fork):
    turns = [
        {"speaker": "User" if t["role"] == "user" else "System", "text": t["text"]} for t in dialogue["turns"]
    ]
    labels = {
        "hallucination_type": fork and LONG_NAMES[fork["type"]],
        "variant_id": fork and fork["variant"],
        "fork_assistant_turn": fork
        and sum(t["speaker"] == "System" for t in turns[: fork["fork_turn_index"] + 1]),
        "fork_turn_index": fork and fork["fork_turn_index"],
    }
    file = {
        "id": shared["dialog_id"],
        "seed": 1,
        "personas": {},
        "turns": turns,
        "annotations": labels if fork else {},
    }
    return {
        "id": name,
        **shared,
        "kind": "fork" if fork else "conformant",
        **labels,
        "hallucination_type_short": fork and fork["type"],
        "fork_position": fork and fork["k"],
        "num_turns": len(turns),
        "turns": turns,
        "dialog_json": json.dumps(file),
    }


def write_parquet(path, found):
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(pyarrow.Table.from_pylist(found), path)
    return path


def write_hub_cache(cache, found):
    """As the hub's client leaves it after a download."""
    repository, commit = cache / "datasets--DialFork--dialfork", "0" * 40
    for shard in range(2):
        write_parquet(
            repository / f"snapshots/{commit}/data/test-0000{shard}-of-00002.parquet", found[shard::2]
        )
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    return {"HF_HUB_CACHE": str(cache), "HF_HUB_OFFLINE": "1"}


def write_tree(root, found):
    for row in found:
        forks = f"{row['hallucination_type']}/n_hallucinations_4/fork_at_segment_{row['fork_position']}"
        folder = root / row["task"] / (forks if row["kind"] == "fork" else "originals")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"dialog_{row['dialog_id']}.json").write_text(row["dialog_json"])
    with (root / "task3_splits.csv").open("w", newline="") as file:
        splits = {(row["task"], row["dialog_id"], row["task3_split"]) for row in found}
        csv.writer(file).writerows([("task", "dialog_id", "split"), *sorted(splits)])
    return root
