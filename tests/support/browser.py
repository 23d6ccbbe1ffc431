"""Real Chromium, and `saga ui` for it to open."""

import os
import shutil
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from tests.support.programs import program
from tests.support.ui_server import process

# It only catches a hang; nothing is timed.
PATIENCE = 120_000
_QUIET = ("--disable-gpu", "--disable-quic", "--no-proxy-server")
_AXE = """async (options) => (await axe.run({resultTypes: ["violations"], ...options})).violations.flatMap(
    (rule) => rule.nodes.map((node) => `${rule.id}: ${node.html} ${node.failureSummary}`))"""


@contextmanager
def chromium():
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        # The same engine, without a window to paint.
        found = shutil.which("chromium-headless-shell") or program("chromium")
        browser = playwright.chromium.launch(executable_path=found, args=_QUIET, timeout=PATIENCE)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def served(*arguments):
    """`saga ui` for one person. Gives a function that gives the next address with a one-time key."""
    with process("ui", "--listen", "127.0.0.1:0", *arguments) as running:
        yield lambda: running.stdout.readline().split()[-1]


def signed_in(browser, address, **options):
    """A page that has used the address, and to which paths can be given."""
    context = browser.new_context(base_url=address.partition("/?")[0], reduced_motion="reduce", **options)
    context.set_default_timeout(PATIENCE)
    page = context.new_page()
    page.goto(address)
    return page


@cache
def _axe():
    tools = Path(os.environ.get("THROWAWAY_TOOLS", Path.home() / ".cache/saga-operator/tools"))
    file = tools / "share/axe.min.js"
    assert file.exists(), "hack/tools.sh browser installs axe-core"
    return file.read_text()


def violations(page):
    """What axe-core finds: in the light by all of its rules, and in the dark by those about colour."""
    if not page.evaluate("'axe' in window"):
        page.evaluate(_axe())
    found = []
    for scheme, options in (("dark", {"runOnly": ["color-contrast", "link-in-text-block"]}), ("light", {})):
        page.emulate_media(color_scheme=scheme)
        found += [f"{scheme}: {one}" for one in page.evaluate(_AXE, options)]
    return found
