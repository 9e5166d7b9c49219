"""Accept one agent version's new behaviour: first a proposal that changes nothing, then the change."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from offscript.encoding.encoder import Progress
from offscript.monitor.verdict import Change
from offscript.operations import training_data
from offscript.operations.monitoring import Monitoring
from offscript.operations.training_data import TrainingData
from offscript.operations.versions import ReferenceVersions
from offscript.ordering import natural
from offscript.pipeline.context import Context
from offscript.store import browsing, feedback, monitoring, versions
from offscript.store.browsing import Selection
from offscript.store.versions import ReferenceVersion
from offscript.views import HIDDEN, INLINE
from offscript_consumers.conversation import NO_VERSION
from offscript_consumers.errors import OffscriptError

# A step that is left in less than this part of the conversations that had it counts as gone.
GONE_SHARE = 0.1


@dataclass(frozen=True)
class Proposal:
    wanted: Selection = field(metadata=HIDDEN)
    workflow: str
    agent_version: str
    data: TrainingData = field(metadata=INLINE)
    new_normal: Sequence[Change]
    wording_changed: bool
    # Other versions of the agent, whose alerts go on.
    still_alerting: Sequence[str]


class Acceptance(Context):
    def propose(self, wanted: Selection) -> Proposal:
        """From the conversations since the time given, or else since the present drift began."""
        workflow, active = wanted.workflow, self.catalog.refresh().active.get(wanted.workflow)
        # An alert that is merely held has ended already.
        every = Monitoring(**vars(self)).segments(with_hold=False)
        states = [state for state in every if state.workflow == workflow and not state.shadow]
        with self.database.read() as connection:
            if wanted.since is None:
                # Only a period can be accepted as a workflow's first reference.
                versions.references.find(connection, workflow)
            found = {
                v: monitoring.present_drift(connection, own)
                for v, own in monitoring.of_version(connection, active).items()
            }
            drifts = {
                version: browsing.scored(which) for version, which in found.items() if which is not None
            }
            if wanted.agent_version is None:
                # One that has stopped sending leaves no doubt about which is meant.
                live = [s.agent_version for s in states if s.agent_version in drifts and not s.retired]
                sending = (
                    browsing.agent_versions(connection, wanted.scope).values()
                    if wanted.since is not None
                    else ()
                )
                wanted = replace(
                    wanted, agent_version=_only(live or list(drifts) or sorted(set().union(*sending)), wanted)
                )
            names = {} if active is None else feedback.on_version(connection, active).names
        version = wanted.agent_version or NO_VERSION
        if wanted.since is not None:
            data = training_data.stored(self.database, self.settings, wanted)
        elif version in drifts:
            data = training_data.of_drift(self.database, workflow, drifts[version])
        elif self.settings.keep_text:
            whose = training_data.describe(wanted)
            raise OffscriptError(
                f"The latest windows of {whose} have not drifted, so name a period with `since`."
            )
        else:
            raise OffscriptError(training_data.NEEDS_TEXT)
        (data := self._obedient(data, workflow)).need_enough()

        changes, is_reworded = list[Change](), False
        if active is not None:
            reference = self.catalog.get(active)
            scores = reference.score(
                data.conversations, false_alarm_rate=self.settings.conversation_false_alarm_rate
            )
            verdict = reference.window_test.compare(scores, self.settings.strictness)
            changes, is_reworded = (
                [_as_normal(c).named(names) for c in verdict.changes],
                verdict.wording_changed,
            )
        alerting = [s.agent_version for s in states if s.alerting and s.agent_version != version]
        return Proposal(wanted, workflow, version, data, changes, is_reworded, alerting)

    def accept(self, proposal: Proposal, progress: Progress | None = None) -> ReferenceVersion:
        references, origin = (
            ReferenceVersions(**vars(self)),
            training_data.origin("accepted", proposal.wanted),
        )
        learned = references.learn(proposal.workflow, proposal.data.conversations, "stored", origin, progress)
        return references.accept(learned, proposal.agent_version)

    def _obedient(self, data: TrainingData, workflow: str) -> TrainingData:
        """Whatever a rule tolerates before it alerts, what breaks it is never learned as correct."""
        if (rules := self.catalog.rules_for(workflow)) is None:
            return data
        broken = {
            place: own.broken for place, own in enumerate(rules.outcomes(data.conversations)) if own.broken
        }
        return data.without(broken, Counter(sorted(rule for own in broken.values() for rule in own)))


def _as_normal(change: Change) -> Change:
    """Worded as what would be normal if the conversations became the reference."""
    pattern, words = change.pattern, None
    if (step := pattern.step) is not None and step.number >= 0:
        verb = "called" if step.is_tool else "asked" if step.text.endswith("?") else "said"
        if pattern.kind == "missing":
            is_gone = change.live_share < GONE_SHARE * change.reference_share
            words = f"{{step}} is no longer {verb}" if is_gone else f"{{step}} is {verb} less often"
        elif pattern.kind == "appeared":
            words = f"{{step}} is {verb} more often"
        elif pattern.kind in ("too_early", "swapped") and pattern.after:
            words = "{step} no longer comes after {after}"
    return replace(change, pattern=replace(pattern, words=words))


def _only(candidates: Sequence[str], wanted: Selection) -> str | None:
    if len(candidates) <= 1:
        return next(iter(candidates), None)
    command = ["offscript", "reference", "accept", wanted.workflow]
    command += [] if wanted.since is None else ["--since", f"{wanted.since:.0f}"]
    commands = (
        shlex.join([*command, "--agent-version", version]) for version in sorted(candidates, key=natural)
    )
    raise OffscriptError(
        f"Accept takes one version of the agent, and {len(candidates)} could be meant. Name it with "
        f"agent_version: {' or '.join(f'`{one}`' for one in commands)}."
    )
