import pytest

from tests.release.installation import (
    RELEASES,
    alerts,
    record_of,
    restore_postgresql,
    restore_sqlite,
    upgraded,
    wait_until_judged,
)

# So that a failure there shows what differs.
pytest.register_assert_rewrite("tests.release.comparing")


@pytest.fixture(scope="session", params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def restore(release, kind, request, tmp_path_factory):
    """Each call gives the URL of a fresh copy."""
    if kind == "sqlite":
        return lambda: restore_sqlite(release, tmp_path_factory.mktemp("released"))
    postgres = request.getfixturevalue("postgres")
    return lambda: restore_postgresql(release, postgres.new_database())


@pytest.fixture(scope="module")
def then(release, kind):
    return record_of(release, kind)


@pytest.fixture(scope="module")
def url(restore):
    return restore()


@pytest.fixture(scope="module")
def server(url, then, tmp_path_factory):
    """It has worked off what was pending, so history is read after everything that could have changed it."""
    with upgraded(tmp_path_factory.mktemp("upgraded"), url) as started:
        started.first_alerts = alerts(started)
        wait_until_judged(started, then["unjudged"] + then["unscored"])
        yield started
