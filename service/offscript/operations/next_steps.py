"""Why conversations match no reference, and the commands that give them one."""

import difflib
import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from offscript.references.building import FEWEST_DIALOGUES, check_name
from offscript.rules.declared import NO_WORKFLOW
from offscript.store.browsing import Group
from offscript.store.versions import ReferenceVersion
from offscript_consumers.errors import OffscriptError


@dataclass(frozen=True, slots=True)
class Advice:
    reason: str
    commands: Sequence[str] = ()
    # Conversations that are yet to come before the commands can work.
    missing: int = 0


def advice(group: Group, versions: Sequence[ReferenceVersion], default: str | None) -> Advice:
    active = {version.workflow for version in versions if version.active}
    name = default if group.workflow is None else group.workflow
    if name is None and active:
        return Advice(
            "They name no workflow, and there are several references. "
            "Log a workflow field, or set default_workflow."
        )
    if name is None:
        return _build("They name no workflow, and there is no reference yet.", NO_WORKFLOW, group.count)
    if name in active:
        return Advice("They came before default_workflow was set, and wait for the next reference version.")
    if stored := [version.version for version in versions if version.workflow == name]:
        command = shlex.join(["offscript", "reference", "activate", name, str(max(stored))])
        return Advice(f"The reference {name!r} has no active version.", [command])
    return _build(f"No reference is named {name!r}.{_spelt_alike(name, active)}", name, group.count)


def _build(reason: str, name: str, count: int) -> Advice:
    try:
        check_name(name)
    except OffscriptError as error:
        return Advice(f"{reason} {error}")
    file = (re.sub(r"\W+", "_", name).strip("_")[:50] or "first") + ".reference"
    build = ["offscript", "reference", "build", "--stored", "--name", name, "--out", file]
    commands = [shlex.join(build), shlex.join(["offscript", "reference", "add", file])]
    return Advice(reason, commands, max(0, FEWEST_DIALOGUES - count))


def _spelt_alike(name: str, active: Collection[str]) -> str:
    close = difflib.get_close_matches(name.lower(), active, n=1, cutoff=0.8)
    return f" If the log means {close[0]!r}, it must spell it so." if close else ""
