"""The workflows and agent versions that the drift screen offers, and which of them an address means."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from offscript.ordering import natural
from offscript.settings import Settings
from offscript.store.drift import SegmentState
from offscript.store.last_seen import Seen
from offscript_consumers.errors import NotFound

_PLACES = {"drift": 0, "silent": 2, "no_traffic": 3, "retired": 4}
_USUAL_PLACE = 1


@dataclass(frozen=True, slots=True)
class Entry:
    workflow: str
    # None for a workflow that has a reference and no traffic.
    agent_version: str | None
    status: str
    seen: Seen | None = None
    # None also once the metrics have forgotten a retired version.
    state: SegmentState | None = None
    is_silent: bool = False

    @property
    def alerting(self) -> bool:
        return self.state is not None and self.state.alerting

    @property
    def is_listed(self) -> bool:
        return self.state is not None or self.seen is None

    @property
    def address(self) -> dict[str, str]:
        version = {} if self.agent_version is None else {"agent_version": self.agent_version}
        return {"workflow": self.workflow, **version}


def silence_seconds(settings: Settings) -> float:
    """As long as the NoRecentWindow alert waits, and never less than it takes to retire a version."""
    return max(2 * settings.window_max_age_seconds, settings.retire_after_seconds)


def entries(
    states: Iterable[SegmentState],
    seen: Mapping[tuple[str, str], Seen],
    workflows: Iterable[str],
    *,
    silent_before: float,
) -> list[Entry]:
    """Those that most need a look come first."""
    present = {(state.workflow, state.agent_version): state for state in states if not state.shadow}
    found = [Entry(name, None, "no_traffic") for name in set(workflows) - {name for name, _ in seen}]
    for labels, last in seen.items():
        state = present.get(labels)
        status = "retired" if state is None else state.status
        is_silent = status != "retired" and last.logged_at < silent_before
        found.append(Entry(*labels, "silent" if is_silent else status, last, state, is_silent))
    return sorted(
        found,
        key=lambda entry: (
            not entry.alerting,
            _PLACES.get(entry.status, _USUAL_PLACE),
            natural(entry.workflow),
            natural(entry.agent_version or ""),
        ),
    )


def chosen(known: Sequence[Entry], workflow: str | None, agent_version: str | None) -> Entry | None:
    """None if the address names nothing, and nothing has been scored."""
    if workflow is None and agent_version is None:
        return next((entry for entry in known if entry.seen), None)
    own = [entry for entry in known if workflow in (None, entry.workflow)]
    if workflow is not None and not own:
        raise NotFound(f"No reference is named {workflow!r}, so this workflow is not watched for drift.")
    found = next((entry for entry in own if agent_version in (None, entry.agent_version)), None)
    if found is None:
        whose = "" if workflow is None else f" of {workflow!r}"
        raise NotFound(
            f"No conversation{whose} has been scored with the agent version {agent_version!r}, "
            "or retention has removed them."
        )
    return found
