"""How well each distance orders a dialogue's forks, measured from their source and from a stranger.

python -m benchmarks.pairs DATA

A fork shares its opening with its source word for word, and with a stranger not at all.
"""

import argparse
import random
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import offscript
from benchmarks.corpus import load_workflows
from offscript.evaluation.trials import order_tau


def taus(corpus: Path, method: str) -> dict[str, float]:
    families: dict[str, dict[tuple, dict[int, float]]] = defaultdict(lambda: defaultdict(dict))
    for workflow in load_workflows(corpus):
        by_id = {dialogue["conversation_id"]: dialogue for dialogue in workflow.correct}
        for fork in workflow.forks:
            stranger = random.Random(fork["source"]).choice(sorted(by_id.keys() - {fork["source"]}))
            for origin, name in (("source", fork["source"]), ("stranger", stranger)):
                distance = offscript.flow_score(by_id[name], fork, method=method)
                families[origin][workflow.name, fork["source"], fork["type"]][fork["k"]] = distance
    return {origin: fmean(map(order_tau, own.values())) for origin, own in families.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    for corpus in sorted(
        path for path in parser.parse_args().data.iterdir() if any(path.rglob("forks.jsonl*"))
    ):
        for method in ("procedural", "published"):
            print(
                corpus.name,
                method,
                *(f"from the {k} {v:.2f}" for k, v in taus(corpus, method).items()),
                flush=True,
            )
