"""Follows a straggler and a slow step. Arguments: the URL, and the markup that everything is named with."""

import sys

from playwright.sync_api import expect
from visiting import chromium

url, markup = sys.argv[1:]

with chromium() as open_page:
    visit = open_page(url)
    page = visit.page

    def shows_markup_as_text(part):
        expect(part).to_contain_text(markup)
        assert page.locator("main img, body script, header b b").count() == 0

    shows_markup_as_text(visit.card("Top kernels"))
    expect(page.locator("header")).to_contain_text("<b>after.jsonl")
    heat = visit.card("Ranks by time")
    expect(heat).to_contain_text("Rank 2 is furthest above the median rank")
    heat.locator("canvas").click(position={"x": 1000, "y": 65})
    assert visit.values()["rank"] == "2"

    visit.open("Overview")
    finding = page.locator(".finding", has_text="Step 7")
    start, end = visit.after(finding.get_by_role("button", name="Show on the timeline").click)
    slow_ns = 1_790_000_000_000_000_000 + 7 * 14_000_000
    assert start < slow_ns and slow_ns + 94e6 < end < slow_ns + 120e6
    page.locator(".tracks canvas").hover(position={"x": 700, "y": 120})
    shows_markup_as_text(page.get_by_role("tooltip"))
    page.locator(".tracks canvas").click(position={"x": 700, "y": 120})
    shows_markup_as_text(page.get_by_label("Details").locator("section", has_text="Counters"))
    expect(page.get_by_label("Details")).to_contain_text("4,711")

    visit.open("Overview")
    visit.card("Slow steps").get_by_role("link", name="Compare").click()
    shows_markup_as_text(visit.card("Kernels"))
    expect(visit.card("Kernels").locator("tbody tr").first).to_contain_text("+80.0 ms")
    visit.press("Compare jobs")
    expect(visit.tile("This job is")).to_contain_text("slower")
    expect(visit.card("Kernels and copies").locator("tbody tr").first).to_contain_text("+1.0 ms")

    visit.open("Code")
    shows_markup_as_text(page.locator(".flame"))
    for table, words in [("Lines", ":1"), ("Operators", "%"), ("PC samples", "waitcnt"), ("Thread trace", "0x20")]:
        page.get_by_label("Tables").get_by_role("link", name=table).click()
        expect(page.locator("tbody")).to_contain_text(words)
        shows_markup_as_text(page.locator("tbody"))
    visit.open("SQL")
    visit.press("Run")
    shows_markup_as_text(page.locator("tbody"))
