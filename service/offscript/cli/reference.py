"""`reference build`, and the group of `reference` commands."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from offscript.cli import options
from offscript.cli import reference_versions as versions
from offscript.cli.console import heading, note, percent, progress_bar, say, table, warn
from offscript.cli.explanation import say_departure
from offscript.cli.inputs import check_output, examples_in, of_one_workflow, report
from offscript.cli.stored import opened
from offscript.encoding.encoder import Encoder
from offscript.encoding.loading import load_encoder
from offscript.references import building
from offscript.references.building import FEWEST_DIALOGUES, FEWEST_POSSIBLE, check_name
from offscript.references.conditions import Sieve
from offscript.references.files import save_reference
from offscript.references.quality import QualityReport, assess
from offscript.settings import Settings, load_settings
from offscript_consumers.conversation import Conversation
from offscript_consumers.errors import OffscriptError
from offscript_consumers.sources.reading import Account

RULES_SHOWN = 15

reference_commands = Typer(no_args_is_help=True, help="Make and manage references.")


@reference_commands.command()
def build(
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
    where: Annotated[
        list[str] | None,
        Option(metavar="FIELD=VALUE", help="Take only those with this, or with != >= <= > <; repeat it."),
    ] = None,
    database: options.Database = None,
    encoder: options.EncoderName = None,
    config: options.Config = None,
    encoding: options.Encoding = None,
) -> None:
    """Learn a procedure from correct dialogues: in files, in the database, or on a topic."""
    settings = load_settings(
        config, encoding=encoding, encoder=encoder, database=database, kafka=kafka, topic=topic
    )
    check_output(out, files or [])
    check_name(name)
    if bool(files) + stored + bool(kafka or topic) > 1 or not (files or stored or settings.kafka):
        raise OffscriptError("Give one source of dialogues: files, --stored, or --kafka and --topic.")
    model, fewest, sieve = None, FEWEST_DIALOGUES, Sieve(where or ())
    if not files:
        wanted = workflow or name, since, until, agent_version
        conversations, model = _gathered(settings, stored, wanted, sieve)
    elif since or until:
        raise OffscriptError("--since and --until go with --stored or a topic, not with files.")
    else:
        conversations, fewest = _in_files(files, settings, name, workflow, agent_version, sieve)
    with progress_bar("Embedding turns") as progress:
        if encoder is not None or model is None:
            model = None if settings.encoder is None else load_encoder(settings.encoder)
        reference = building.build(conversations, model, name, progress, fewest=fewest)
    save_reference(reference, out)
    used = len(reference.conversations)
    say(f"Wrote {out}: the reference {name!r}, from {used:,} dialogues.")
    _say_quality(assess(reference, settings.strictness, settings.window), settings.window)
    if used < len(conversations):
        note(f"Left out {len(conversations) - used:,} that are unfinished or have no agent turn.")
    if (named := conversations[0].workflow) not in (None, name):
        warn(f"Traffic with the workflow {named!r} needs a reference with --name {named}.")


def _in_files(
    files: list[Path], settings: Settings, name: str, workflow: str | None, version: str | None, sieve: Sieve
) -> tuple[list[Conversation], int]:
    """The dialogues, and how many are needed."""
    every = examples_in(files, settings.mapping, sieve)
    examples = [example for example in every if version in (None, example.conversation.agent_version)]
    if not any(example.in_dialfork for example in examples):
        passed = list(filter(sieve.passes, of_one_workflow((e.conversation for e in examples), workflow)))
        sieve.check()
        if sieve.conditions:
            note(f"Left out {sieve.left_out:,} for not meeting the conditions.")
        return passed, FEWEST_DIALOGUES
    if sieve.conditions:
        raise OffscriptError("--where does not go with DialFork's rows, which are chosen by their labels.")
    allowed = [e.conversation for e in examples if e.label is None and e.split != "test"]
    is_one_task = len({conversation.workflow for conversation in allowed}) == 1
    chosen = of_one_workflow(allowed, workflow or (None if is_one_task else name))
    note("This is DialFork, so forks and the test split are left out.")
    if len(chosen) < FEWEST_DIALOGUES:
        warn(f"With only {len(chosen)} dialogues, the reference will detect little.")
    return chosen, FEWEST_POSSIBLE


def _gathered(
    settings: Settings, stored: bool, wanted: tuple[str, str | None, str | None, str | None], sieve: Sieve
) -> tuple[list[Conversation], Encoder | None]:
    """Conversations from the database or a topic, and the encoder of the workflow's present reference."""
    # The store is slow to import, and a build from files does without it.
    from offscript.operations import training_data

    selection, account = training_data.selection(*wanted), Account()
    with ExitStack() as stack:
        database = model = None
        if stored or "database" in settings.model_fields_set:
            parts = stack.enter_context(opened(settings))
            database, model = parts.database, parts.versions.encoder_for(selection.workflow)
        if stored and database is not None:
            data = training_data.stored(database, settings, selection, sieve)
        else:
            data = training_data.on_topic(settings, selection, account, database, sieve)
    report(account, "the topic", anything_read=True)
    for line in data.notes():
        note(line)
    return data.conversations, model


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
    if not quality.odd_dialogues:
        say()
        say("No dialogue looks unlike the rest.")
        return
    heading("These dialogues look unlike the rest. Remove any that are wrong, and build again.")
    if quality.set_aside:
        say(f"  Set aside already, and not learned from: the first {quality.set_aside}.")
    for dialogue in quality.odd_dialogues:
        say_departure(dialogue, indent="  ")


for command in (versions.add, versions.show, versions.activate, versions.rollback, versions.rebuild):
    reference_commands.command()(command)
reference_commands.command()(versions.shadow)
reference_commands.command()(versions.accept)
reference_commands.command("list")(versions.list_versions)
