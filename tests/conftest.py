import gc
import shutil
from contextlib import ExitStack, closing

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

import offscript
from offscript.starters import starter_set
from offscript.store.database import Database
from tests.support.broker import Broker
from tests.support.postgres import Postgres
from tests.support.rig import Rig
from tests.support.traffic import without_exchange

# Both as the command line sets them.
gc.set_threshold(50_000)
threadpool_limits(1, "blas")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def encoder():
    return offscript.load_encoder()


@pytest.fixture(scope="session")
def clinic():
    return starter_set("clinic_appointment")


@pytest.fixture(scope="session")
def reference(clinic, encoder):
    return offscript.build_reference(clinic.reference, encoder=encoder, name="clinic_appointment")


@pytest.fixture(scope="session")
def reference_file(reference, tmp_path_factory):
    path = tmp_path_factory.mktemp("references") / "clinic.reference"
    offscript.save_reference(reference, path)
    return path


@pytest.fixture(scope="session")
def returns_file(encoder, tmp_path_factory):
    path = tmp_path_factory.mktemp("references") / "returns.reference"
    dialogues = starter_set("order_return").reference
    offscript.save_reference(offscript.build_reference(dialogues, encoder=encoder, name="order_return"), path)
    return path


@pytest.fixture(scope="session")
def changed(clinic):
    """Dialogues of an agent that no longer asks for the date of birth."""
    without = [without_exchange(conversation, "birth") for conversation in clinic.healthy + clinic.reference]
    return [c for c, whole in zip(without, clinic.healthy + clinic.reference, strict=True) if c != whole]


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("kafka")) as started:
        yield started


@pytest.fixture(scope="session")
def postgres():
    # No test cuts the machine's power.
    with Postgres("-c", "fsync=off") as started:
        yield started


def migrated(url):
    with closing(Database(url)) as database:
        database.migrate()
    return url


@pytest.fixture(scope="session")
def sqlite_template(tmp_path_factory):
    path = tmp_path_factory.mktemp("template") / "offscript.db"
    migrated(f"sqlite:///{path}")
    return path


@pytest.fixture(scope="session")
def postgresql_template(postgres):
    return migrated(postgres.new_database())


@pytest.fixture(params=["sqlite", "postgresql"])
def empty_database_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/offscript.db"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    """With the latest schema, which is quicker to copy than to migrate to."""
    template = request.getfixturevalue(f"{request.param}_template")
    if request.param == "sqlite":
        return f"sqlite:///{shutil.copy(template, tmp_path)}"
    return request.getfixturevalue("postgres").new_database(like=template)


@pytest.fixture
def new_rig(database_url, reference_file):
    """Each call is another copy, or a restart, on the same database."""
    with ExitStack() as stack:

        def create(**settings):
            rig = Rig(**{"database": database_url, "reference": [reference_file], **settings})
            stack.enter_context(rig)
            return rig

        yield create


@pytest.fixture
def rig(new_rig):
    return new_rig()
