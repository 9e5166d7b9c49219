"""Carry names and marked changes over to the versions of a reference that were built since."""

from offscript.references.matching import find_step
from offscript.store import references, step_feedback
from offscript.store.database import Database
from offscript.store.marks import FEEDBACK
from offscript.store.reference_cache import ReferenceCache
from offscript.store.version_feedback import feedback_on
from offscript_consumers.errors import OffscriptError


def carry_over(database: Database, cache: ReferenceCache) -> None:
    """It loads a reference only when there is a step to look for."""
    with database.read() as connection:
        versions = step_feedback.versions_with_feedback(connection)
    for number in versions:
        with database.read() as connection:
            if not (texts := feedback_on(connection, number).unmatched):
                continue
            workflow = references.describe(connection, number)[0]["workflow"]
            wanted = {text: step_feedback.siblings_of(connection, workflow, text) for text in texts}
        try:
            reference = cache.get(number)
        except OffscriptError:
            # The judge reports a version that it needs and cannot load.
            continue
        found = {text: find_step(reference, text, siblings) for text, siblings in wanted.items()}
        with database.write(FEEDBACK) as connection:
            step_feedback.add_matches(connection, number, found)
