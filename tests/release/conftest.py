import pytest

from tests.release.installation import RELEASES


@pytest.fixture(scope="session", params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param
