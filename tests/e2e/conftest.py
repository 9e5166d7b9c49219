import pytest

from tests.support import browser


@pytest.fixture(scope="module", autouse=True)
def close_browser():
    with browser.running:
        yield
