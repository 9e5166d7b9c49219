"""Delete one conversation by its id."""

import logging
import shlex
from typing import Any

from offscript.references.archive import pack, unpack
from offscript.references.redaction import without_conversation
from offscript.store import deletions, redactions, references
from offscript.store.database import CONVERSATIONS, Database
from offscript.store.reference_cache import ReferenceCache

log = logging.getLogger(__name__)


def delete_conversation(database: Database, cache: ReferenceCache, name: str) -> dict[str, Any]:
    """The answer names the references that learned from it, and how to rebuild the active ones."""
    with database.write(CONVERSATIONS) as connection:
        count = deletions.delete_conversation(connection, name)
        versions, active = references.with_files(connection), references.in_use(connection).active
    holding = [version for version in versions if _redact(database, version.id, name)]
    cache.drop_redacted()
    database.scrub()
    log.info("Deleted %(conversations)d conversation(s) by id.", {"conversations": count})
    in_use = (version.workflow for version in holding if version.id in active.values())
    commands = [shlex.join(["offscript", "reference", "rebuild", workflow]) for workflow in in_use]
    return {
        "deleted": count,
        "in_references": [{"workflow": one.workflow, "version": one.version} for one in holding],
        **({"rebuild": commands} if commands else {}),
    }


def _redact(database: Database, number: int, name: str) -> bool:
    """Whether that version held it."""
    while True:
        with database.read() as connection:
            file = references.file_of(connection, number)
        if (found := without_conversation(unpack(file, references.IN_DATABASE)[0], name)) is None:
            return False
        packed = pack(found)
        with database.write(CONVERSATIONS) as connection:
            if redactions.store_file(connection, number, packed, in_place_of=file):
                return True
