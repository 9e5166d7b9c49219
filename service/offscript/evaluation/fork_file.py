"""The output of `offscript fork`: a line for each fork, so that an interrupted run can go on."""

import json
from pathlib import Path

from offscript.evaluation.examples import Fork
from offscript_consumers.errors import OffscriptError


class ForkFile:
    """`maker` says how the forks are made. A file that was made in another way is never added to."""

    def __init__(self, path: Path, maker: str) -> None:
        self._path, self._maker = path, maker
        self.done: set[tuple[str | None, str]] = set()
        try:
            *lines, unfinished = (path.read_bytes() if path.exists() else b"").split(b"\n")
            rows = [json.loads(line) for line in lines]
            is_ours = all(row["made_by"] == maker for row in rows) and b'{"made_by"'.startswith(
                unfinished[:10]
            )
            self.done = {(row.get("workflow"), row["conversation_id"]) for row in rows}
        except (OSError, LookupError, TypeError, ValueError):
            is_ours = False
        if not is_ours:
            raise OffscriptError(f"{path} holds something other than forks by {maker}: choose another --out.")
        self._length = sum(len(line) + 1 for line in lines)

    def add(self, fork: Fork) -> None:
        line = json.dumps({"made_by": self._maker, **fork.as_json()}, ensure_ascii=False).encode() + b"\n"
        try:
            with self._path.open("ab") as file:
                # An interruption may have left half a line.
                file.truncate(self._length)
                file.write(line)
        except OSError as error:
            raise OffscriptError(f"Cannot write {self._path}: {error.strerror}.") from None
        self._length += len(line)
        self.done.add((fork.conversation.workflow, fork.conversation.conversation_id))
