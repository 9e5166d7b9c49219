"""A release kept no record of when it was last up, and its stop must not count as silence."""

import pytest
import sqlalchemy

from tests.release.installation import CENTURY_DAYS, engine, record_of, restore_postgresql, restore_sqlite
from tests.support.rig import Rig


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_the_first_start_cuts_no_open_conversation(release, kind, request, tmp_path):
    if kind == "sqlite":
        url = restore_sqlite(release, tmp_path)
    else:
        url = restore_postgresql(release, request.getfixturevalue("postgres").new_database())
    with engine(url).begin() as connection:
        # The release ran with a wait that never ends. This is the default one.
        default = (
            "UPDATE conversations SET due_at = last_event_at + 900 WHERE clock = 'database' AND NOT ended"
        )
        connection.execute(sqlalchemy.text(default))
    then = record_of(release, kind)
    with Rig(database=url, retention_days=CENTURY_DAYS) as rig:
        rig.settle()
        assert {rig.conversation(name)["status"] for name in then["open"]} == {"open"}
