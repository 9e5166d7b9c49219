"""Mask again what an earlier release stored. A migration asks for it, table by table."""

import logging
from collections.abc import Callable
from functools import partial

from sqlalchemy import Connection, Table, delete, select, update

from offscript.references.archive import masked_archive, pack, step_names, unpack
from offscript.settings import Settings
from offscript.store import deletions, feedback, versions
from offscript.store.conversations import collapse, entries_of, rewrite
from offscript.store.database import CONVERSATIONS, Database
from offscript.store.queries import Rows
from offscript.store.rejects import turn_mark
from offscript.store.schema import backfills, conversations, reference_versions, rejects
from offscript.store.versions import references
from offscript_consumers.assembly.visits import visit_mark
from offscript_consumers.conversation import Conversation
from offscript_consumers.events import Position, Record
from offscript_consumers.formats.decoding import subject_of
from offscript_consumers.formats.fields import maybe_json
from offscript_consumers.formats.mapping import LogMapping
from offscript_consumers.masking import mask, mask_conversation, mask_turns

log = logging.getLogger(__name__)

ROWS_PER_TRANSACTION = 100


def run(database: Database, settings: Settings) -> None:
    """The work resumes where it was interrupted, and copies that start together share the work."""
    with database.read() as connection:
        wanted = connection.scalars(select(backfills.c.table)).all()
    if not wanted:
        return
    log.info("Masking what an earlier release stored. The service starts once that is done.")
    if reference_versions.name in wanted:
        _references(database)
    _in_parts(database, rejects, partial(_rejects, settings.mapping))
    _in_parts(database, conversations, _conversations if settings.mask_stored_text else lambda *_: None)
    database.scrub()


def _references(database: Database) -> None:
    with database.read() as connection:
        numbers = [version.id for version in references.listed(connection, versions.HAS_FILE)]
    names: dict[str, str] = {}
    # The latest version that has a step decides, since names and marks find it by one text in all of them.
    for number in numbers:
        with database.read() as connection:
            file, version = references.file(connection, number), references.get(connection, number)
        archive = unpack(file, versions.IN_DATABASE)[0]
        names |= zip(version.steps, step_names(archive), strict=True)
        if (again := masked_archive(archive)) is not None:
            packed = pack(again)
            with database.write(CONVERSATIONS) as connection:
                versions.redact(connection, number, packed, in_place_of=file)
    with database.write(CONVERSATIONS) as connection:
        if connection.execute(delete(backfills).where(backfills.c.table == reference_versions.name)).rowcount:
            feedback.rename_steps(connection, {old: new for old, new in names.items() if old != new})


def _in_parts(database: Database, table: Table, work: Callable[[Connection, Rows], None]) -> None:
    own = backfills.c.table == table.name
    left = select(table).where(table.c.id <= select(backfills.c.last_id).where(own).scalar_subquery())
    left = left.order_by(table.c.id.desc()).limit(ROWS_PER_TRANSACTION)
    while True:
        with database.write(CONVERSATIONS) as connection:
            if not (rows := connection.execute(left).all()):
                connection.execute(delete(backfills).where(own))
                return
            work(connection, rows)
            connection.execute(update(backfills).where(own).values(last_id=rows[-1].id - 1))


def _rejects(mapping: LogMapping, connection: Connection, rows: Rows) -> None:
    secret = deletions.hash_secret(connection)
    for row in rows:
        values = {"excerpt": mask(row.excerpt), "detail": mask(row.detail)}
        is_stale = row.turn_mark and values["excerpt"] != row.excerpt
        if is_stale and isinstance(data := maybe_json(row.excerpt), dict):
            # A turn that is sent again is recognised by its masked text, which has changed.
            turn = subject_of(data, Record(b"", Position("", 0), ""), mapping, is_alone=True)
            values["turn_mark"] = turn_mark(row.conversation_id, turn.text or "", turn.timestamp, secret)
        connection.execute(update(rejects).where(rejects.c.id == row.id).values(values))


def _conversations(connection: Connection, rows: Rows) -> None:
    secret, stored = deletions.hash_secret(connection), entries_of(connection, [row.id for row in rows])
    for row in rows:
        own = update(conversations).where(conversations.c.id == row.id)
        entries = [entry._replace(event=entry.event.masked(secret)) for entry in stored[row.id]]
        if entries != stored[row.id]:
            rewrite(connection, entries)
            if row.status in ("scored", "failed") and (told := [e.event for e in entries if not e.late]):
                # A later visit's history gets the current masking, and must still match this mark.
                connection.execute(own.values(mark=visit_mark(told, secret)))
        if row.assembled is not None:
            before = Conversation.from_json(row.assembled)
            if (after := mask_conversation(before, secret)) != before:
                connection.execute(own.values(assembled=after.as_json()))
                if row.status not in ("open", "held") and after.turns != mask_turns(before.turns, secret):
                    collapse(connection, row.id, after)
