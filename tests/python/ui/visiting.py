"""A page in Chromium that must log nothing, and ask nobody but gputap."""

import contextlib
import shutil
from urllib.parse import parse_qs, urlsplit

from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=90_000)


class Visit:
    def __init__(self, browser, url, **options):
        self.page, self.url, self.faults = browser.new_page(viewport={"width": 1366, "height": 768}, **options), url, []
        self.page.set_default_timeout(90_000)
        own = url.split("?")[0]
        self.page.on("request", lambda it: it.url.removeprefix("blob:").startswith(own) or self.faults.append(it.url))
        for kind in ("console", "pageerror", "dialog"):
            self.page.on(kind, lambda event: self.faults.append(str(event)))
        self.page.goto(url)

    def settle(self):
        self.page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
        expect(self.page.locator(".loading, [aria-busy=true]")).to_have_count(0)

    def open(self, view):
        self.page.get_by_label("Views").get_by_role("link", name=view).click()
        self.settle()

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).first.click()
        self.settle()

    def card(self, title):
        return self.page.locator(".card", has=self.page.locator("h2", has_text=title))

    def tile(self, name):
        return self.page.locator(".tiles > div", has=self.page.get_by_text(name, exact=True)).locator("dd")

    def values(self):
        return {
            name: values[0] for name, values in parse_qs(urlsplit(self.page.url).fragment.partition("?")[2]).items()
        }

    def after(self, action):
        """The times in the URL, once the action has changed it."""
        before = self.page.url
        action()
        expect(self.page).not_to_have_url(before)
        self.settle()
        return int(self.values()["from"]), int(self.values()["to"])

    def colours(self):
        """How many colours the timeline's tracks have."""
        return self.page.locator(".tracks canvas").evaluate(
            "it => new Set(new Uint32Array(it.getContext('2d').getImageData(200, 45, 1000, 60).data.buffer)).size"
        )


@contextlib.contextmanager
def chromium():
    """Yields a function that opens a URL."""
    with sync_playwright() as playwright:
        browser, visits = playwright.chromium.launch(executable_path=shutil.which("chromium")), []

        def visit(url, **options):
            visits.append(Visit(browser, url, **options))
            return visits[-1]

        yield visit
        assert not any(it.faults for it in visits), [it.faults for it in visits]
        browser.close()
