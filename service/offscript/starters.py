"""The model-written dialogues that ship with Offscript."""

from dataclasses import dataclass
from pathlib import Path

from offscript_consumers.conversation import Conversation
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.sources.files import read_file
from offscript_consumers.sources.reading import Account, read_conversations

STARTER_WORKFLOWS = ("clinic_appointment", "order_return")


@dataclass(frozen=True)
class StarterSet:
    reference: list[Conversation]
    healthy: list[Conversation]
    forked: list[Conversation]


def starter_file(workflow: str, name: str) -> Path:
    # A wheel has the dialogues inside the package, and a checkout at its top.
    folders = (Path(__file__).parents[up] / "reference_sets" for up in (0, 2))
    return next(filter(Path.is_dir, folders)) / workflow / name


def starter_log(workflow: str, name: str) -> list[Conversation]:
    records = read_file(starter_file(workflow, f"{name}.jsonl"), LogMapping())
    return list(read_conversations(records, LogMapping(), Account()))


def starter_set(workflow: str) -> StarterSet:
    """Forks repeat the openings of the last correct dialogues, so the reference takes none of those."""
    correct, forked = starter_log(workflow, "conformant"), starter_log(workflow, "forks")
    # Wording shortens from first to last, so both halves are drawn from the whole range.
    chosen = set(range(0, 96, 2)) | set(range(1, 96, 8))
    reference = [c for index, c in enumerate(correct) if index in chosen]
    return StarterSet(reference, [c for index, c in enumerate(correct) if index not in chosen], forked)
