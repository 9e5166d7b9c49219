"""Chromium, for which nothing but loopback exists."""

from contextlib import ExitStack, contextmanager
from functools import cache

from playwright.sync_api import expect, sync_playwright

from tests.support.processes import program

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
]
# Chromium takes seconds to start, so the tests of a file share it. e2e/conftest.py closes this.
running = ExitStack()
expect.set_options(timeout=30_000)


@cache
def _browser():
    chromium = program("chromium", package="chromium")
    running.callback(_browser.cache_clear)
    playwright = running.enter_context(sync_playwright())
    return running.enter_context(playwright.chromium.launch(executable_path=chromium, args=QUIET))


@contextmanager
def browser_page(refusals=(404,), **options):
    """On leaving, there must have been no script error, no dialog and no request to anywhere else."""
    problems = []

    def note_if_foreign(request):
        if not request.url.startswith(("http://127.0.0.1:", "file:")):
            problems.append(request.url)

    with _browser().new_context(viewport={"width": 1440, "height": 900}, **options) as context:
        page = context.new_page()
        page.on("request", note_if_foreign)
        page.on("pageerror", problems.append)
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        yield page
    assert [one for one in problems if not any(f"status of {own}" in str(one) for own in refusals)] == []


def come_back(page):
    """A tab that is looked at again asks at once, which spares the test the timer."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
