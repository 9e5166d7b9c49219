"""The `reference` commands. A running service follows a change to its database at once."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, confirm

from offscript.bootstrap import Parts, open_for_command
from offscript.cli import options
from offscript.cli.console import heading, note, offer_json, percent, plural, progress_bar, say, table, warn
from offscript.cli.explanation import say_departure
from offscript.cli.inputs import check_output, examples_in, of_one_workflow, offered_encoder, report
from offscript.cli.options import ReferenceName, on_database, with_settings
from offscript.evaluation.datasets import CORRECT
from offscript.notation import written
from offscript.operations import learning
from offscript.operations.learning import TrainingData
from offscript.references import building
from offscript.references.building import FEWEST_DIALOGUES, FEWEST_POSSIBLE
from offscript.references.conditions import Sieve
from offscript.references.quality import QualityReport, assess
from offscript.settings import Settings
from offscript.store.versions import ReferenceVersion, Use
from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import OffscriptError
from offscript_consumers.sources.reading import Account

RULES_SHOWN, SMALL_DIALOGUES = 15, 100
_USES = {"active": "active", "shadow": "running in shadow", "stored": "stored and not in use"}
Where = Annotated[list[str] | None, Option(metavar="FIELD=VALUE", help="A filter; also != >= <= > <.")]
Drifting = Annotated[str | None, Option(metavar="VERSION", help="By default, the version that drifts.")]
Candidate = Annotated[int | None, Argument()]
Off = Annotated[bool, Option("--off", help="Stop running the candidate.")]
Copy = Annotated[Path | None, Option(help="Also save its file here.")]
Began = Annotated[str | None, Option(metavar="TIME", help="By default, when the drift began.")]


@with_settings("kafka topic database encoder encoding")
def build(
    settings: Settings,
    name: Annotated[str, Option(help="The workflow that the reference will judge.")],
    out: Annotated[Path, Option(help="Where to write the reference.")],
    files: options.OptionalFiles = None,
    workflow: options.Workflow = None,
    stored: Annotated[bool, Option("--stored", help="Learn from conversations in the database.")] = False,
    kafka: options.Kafka = None,
    topic: options.Topic = None,
    since: options.Since = None,
    until: options.Until = None,
    agent_version: options.AgentVersion = None,
    where: Where = None,
    encoder: options.EncoderName = None,
) -> None:
    """Learn a procedure from correct dialogues: in files, in the database, or on a topic."""
    check_output(out, files or [])
    building.check_name(name)
    if bool(files) + stored + bool(kafka or topic) > 1 or not (files or stored or settings.topic):
        raise OffscriptError("Give one source of dialogues: files, --stored, or --kafka and --topic.")
    model, fewest, sieve, account = None, FEWEST_DIALOGUES, Sieve(where or ()), Account()
    wanted = learning.selection(workflow or name, since, until, agent_version)
    if files and (since or until):
        raise OffscriptError("--since and --until go with --stored or a topic, not with files.")
    if files:
        found, fewest = _in_files(files, settings, name, workflow, agent_version, sieve)
        data = TrainingData(found, where=sieve.left_out)
    elif stored or "database" in settings.model_fields_set:
        with open_for_command(settings) as parts:
            model = parts.versions.encoder_for(wanted.workflow)
            data = parts.learning.gather("stored" if stored else "topic", wanted, sieve, account)
    else:
        data = TrainingData(learning.on_topic(settings, wanted, sieve, account), where=sieve.left_out)
    report(account, None, anything_read=True)
    for line in data.notes():
        note(line)
    if encoder is not None or model is None:
        model = offered_encoder(settings)
    with progress_bar("Embedding turns") as progress:
        reference = building.build(data.conversations, model, name, progress, fewest=fewest)
    building.save_reference(reference, out)
    used = len(reference.conversations)
    say(f"Wrote {out}: the reference {name!r}, from {used:,} dialogues.")
    _say_quality(assess(reference, settings.strictness, settings.window), settings.window)
    if unused := len(data.conversations) - used:
        note(f"Left out {unused:,} that are unfinished or have no agent turn.")
    if (named := data.conversations[0].workflow) not in (None, name):
        warn(f"Traffic with the workflow {named!r} needs a reference with --name {named}.")


def _in_files(
    files: list[Path], settings: Settings, name: str, workflow: str | None, version: str | None, sieve: Sieve
) -> tuple[list[Conversation], int]:
    """The dialogues, and how many are needed."""
    every = examples_in(files, settings, sieve)
    examples = [example for example in every if version in (None, example.conversation.agent_version)]
    if not examples:
        raise OffscriptError(f"No conversation has the agent version {version!r}.")
    if not any(example.in_dialfork for example in examples):
        passed = list(filter(sieve.passes, of_one_workflow((e.conversation for e in examples), workflow)))
        sieve.check()
        return passed, FEWEST_DIALOGUES
    if sieve.conditions:
        raise OffscriptError("--where does not go with DialFork's rows, which are chosen by their labels.")
    allowed = [e.conversation for e in examples if e.type == CORRECT and e.split != "test"]
    is_one_task = len({conversation.workflow for conversation in allowed}) == 1
    chosen = of_one_workflow(allowed, workflow or (None if is_one_task else name))
    note("This is DialFork, so forks and the test split are left out.")
    if len(chosen) < FEWEST_DIALOGUES:
        warn(f"With only {len(chosen)} dialogues, the reference will detect little.")
    return chosen, FEWEST_POSSIBLE


def _say_quality(quality: QualityReport, window: int) -> None:
    heading(f"It learned {len(quality.steps)} steps.")
    rows = [
        (percent(step.share), percent(step.loss_detected_from), ("tool " if step.is_tool else "") + step.name)
        for step in quality.steps
    ]
    table(["dialogues", "loss seen from", "step"], rows)
    if rules := quality.rules[:RULES_SHOWN]:
        heading(f"It learned {len(quality.rules)} rules on tools. The best kept:")
        table(["kept in", "rule"], [(f"{total - broken} of {total}", rule) for rule, total, broken in rules])
    heading(f"What it can detect in windows of {window}:")
    say('  A step that is skipped in the share of conversations under "loss seen from".')
    if quality.disorder_detected_from is None:
        say("  Steps out of order are beyond it: these dialogues share too little order.", style="yellow")
    else:
        say(f"  Steps out of order in {quality.disorder_detected_from:.0%} of conversations.")
    if quality.faults:
        heading("These faults are in its own dialogues, so only a rise in them will alert.")
        rows = [(str(len(ids)), fault, ", ".join(ids[:3])) for fault, ids in quality.faults.items()]
        table(["dialogues", "fault", "such as"], rows)
    if not quality.odd_dialogues:
        heading("No dialogue looks unlike the rest.")
        return
    heading("These dialogues look unlike the rest. Remove any that are wrong, and build again.")
    if quality.set_aside:
        say(f"  Set aside already, and not learned from: the first {quality.set_aside}.")
    for dialogue in quality.odd_dialogues:
        say_departure(dialogue, indent="  ")


@on_database("encoder", may_create=True)
def add(
    parts: Parts,
    file: Annotated[Path, Argument(help="A file from `reference build`.")],
    activate: Annotated[bool, Option("--activate", help="Make it the version that alerts.")] = False,
    shadow: Annotated[bool, Option("--shadow", help="Run it beside the active one, without alerts.")] = False,
) -> None:
    """Store a new version. A workflow's first becomes active."""
    if activate and shadow:
        raise OffscriptError("Choose either --activate or --shadow.")
    use: Use | None = "active" if activate else "shadow" if shadow else None
    _say_use(parts.versions.add(building.read_bytes(file), str(file), use, f"the file {file.name}"))


@on_database("json")
def list_(parts: Parts) -> None:
    """Show every version of every reference."""
    found = parts.versions.listed()
    offer_json({"references": found})
    rows = ((v.workflow, v.version, v.use, v.dialogues, written(v.added_at), v.origin) for v in found)
    columns = ["name", "version", "use", "dialogues", "added (UTC)", "from"]
    table(columns, rows, if_empty="There is no reference.")


@on_database("json")
def show(parts: Parts, workflow: ReferenceName, version: options.Version = None, out: Copy = None) -> None:
    """Show a version's steps."""
    shown = parts.versions.show(workflow, version)
    if out is not None:
        building.write_bytes(out, parts.versions.file(workflow, version))
    offer_json(shown)
    _say_use(own := shown.version)
    say(f"{plural(own.dialogues, 'dialogue')} from {own.origin}, read by {own.encoder}.")
    table(["dialogues", "step"], zip(map("{:.0%}".format, shown.step_shares), own.steps, strict=True))


@on_database()
def activate(parts: Parts, workflow: ReferenceName, version: int) -> None:
    """Make a version the one that alerts."""
    _say_use(parts.versions.activate(workflow, version))


@on_database()
def rollback(parts: Parts, workflow: ReferenceName) -> None:
    """Return to the version that was active before. Each call goes further back."""
    _say_use(parts.versions.roll_back(workflow))


@on_database()
def rebuild(parts: Parts, workflow: ReferenceName) -> None:
    """Learn the active version again, without the conversations that were deleted."""
    _say_use(parts.versions.rebuild(workflow))


@on_database()
def shadow(parts: Parts, workflow: ReferenceName, version: Candidate = None, off: Off = False) -> None:
    """Run a version beside the active one, without alerts."""
    if off == (version is not None):
        raise OffscriptError("Give either a version or --off.")
    versions = parts.versions
    _say_use(versions.end_shadow(workflow) if version is None else versions.shadow(workflow, version))


@on_database()
def accept(
    parts: Parts,
    workflow: ReferenceName,
    agent_version: Drifting = None,
    since: Began = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would become normal.")] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask first at a terminal.")] = False,
) -> None:
    """After an intended change, make one agent version's new behaviour the active reference."""
    proposal = parts.learning.propose(learning.selection(workflow, since, None, agent_version))
    count = plural(len(proposal.data.conversations), "conversation")
    say(f"Accepting learns from {count} of {learning.describe(proposal.wanted)}.", style="bold")
    for line in proposal.data.notes():
        say(line, style="yellow")
    if proposal.new_normal:
        say("This would become normal (conversations that show it, before -> after):", style="bold")
    for change in proposal.new_normal:
        say(f"  {change.expected:4.0%} -> {change.observed:4.0%}  {change.description}")
    if proposal.wording_changed:
        say("The agent's new wording would become normal.")
    elif not proposal.new_normal:
        say("No change of procedure stands out in these conversations.")
    for version in proposal.still_alerting:
        say(f"The alert of version {version} goes on until its own traffic ends it.", style="yellow")
    if dry_run:
        say("This was a dry run, so nothing has changed.", style="dim")
        return
    if not yes and _is_interactive() and not confirm("Make this normal?", default=False):
        raise OffscriptError("Not accepted, so nothing has changed.")
    with progress_bar("Embedding turns") as progress:
        added = parts.learning.accept(proposal, progress)
    say(f"Learned {plural(len(added.steps), 'step')} from {plural(added.dialogues, 'conversation')}.")
    _say_use(added)
    say(f"To undo this: offscript reference rollback {shlex.quote(workflow)}", style="dim")
    if added.dialogues < SMALL_DIALOGUES:
        warn(f"It will see more with {SMALL_DIALOGUES} conversations: accept again later, with --since.")


def _is_interactive() -> bool:
    """A script that captures the output would never show the question, or what it is about."""
    return all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.stdout))


def _say_use(version: ReferenceVersion) -> None:
    say(f"Version {version.version} of {version.workflow} is {_USES[version.use]}.", style="bold")
