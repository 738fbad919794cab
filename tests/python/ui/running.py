"""Watches a folder while a job runs in it, without ever reloading, and prints what it sees. Argument: the URL."""

import sys

from playwright.sync_api import expect
from visiting import chromium

with chromium() as open_page:
    visit = open_page(sys.argv[1])
    header, main = visit.page.locator("header"), visit.page.locator("main")
    expect(main).to_contain_text("There is no job here yet")
    print("empty", flush=True)
    for steps in (5, 10):
        expect(visit.tile("Steps")).to_have_text(str(steps))
        expect(header).to_contain_text("Running")
        print(f"running with {steps} steps", flush=True)
    expect(main).to_contain_text("The data is complete")
    expect(header).not_to_contain_text("Running")
    assert not visit.faults, visit.faults
    print("finished", flush=True)
    expect(header).to_contain_text("Not connected")
    visit.faults.clear()
    print("not connected", flush=True)
