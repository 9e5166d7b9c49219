"""Delete one conversation by its id."""

import logging
from typing import Any

from offscript.references.archive import unpack
from offscript.store import deletions, references
from offscript.store.database import CONVERSATIONS, Database

log = logging.getLogger(__name__)


def delete_conversation(database: Database, name: str) -> dict[str, Any]:
    """References are immutable, so the answer names those that hold the conversation too."""
    with database.write(CONVERSATIONS) as connection:
        count = deletions.delete_conversation(connection, name)
        versions = references.with_files(connection)
    database.scrub()
    log.info("Deleted %(conversations)d conversation(s) by id.", {"conversations": count})
    holding = []
    for version in versions:
        with database.read() as connection:
            file = references.file_of(connection, version.id)
        dialogues = unpack(file, references.IN_DATABASE)[0].dialogues
        if any(dialogue.get("conversation_id") == name for dialogue in dialogues):
            holding.append({"workflow": version.workflow, "version": version.version})
    return {"deleted": count, "in_references": holding}
