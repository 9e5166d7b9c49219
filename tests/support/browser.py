"""Chromium, for which nothing but loopback exists."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.processes import program

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--no-proxy-server",
]


@contextmanager
def browser_page(**options):
    """On leaving, there must have been no script error, no dialog and no request to anywhere else."""
    problems = []

    def only_ours(route):
        if route.request.url.startswith(("http://127.0.0.1:", "file:")):
            route.continue_()
        else:
            problems.append(route.request.url)
            route.abort()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program("chromium", package="chromium"), args=QUIET
        )
        page = browser.new_page(viewport={"width": 1440, "height": 900}, **options)
        page.route("**/*", only_ours)
        page.on("pageerror", problems.append)
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.on(
            "console",
            lambda m: m.type == "error" and "status of 404" not in m.text and problems.append(m.text),
        )
        yield page
        browser.close()
    assert problems == []
