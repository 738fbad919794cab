"""Opens every view of some jobs, and expects none to fail. Arguments: their URLs."""

import sys

from playwright.sync_api import expect
from visiting import chromium

with chromium() as open_page:
    for number, url in enumerate(sys.argv[1:]):
        visit = open_page(url)
        page = visit.page
        expect(page.locator(".tiles")).to_be_visible()
        for view in ("Overview", "Timeline", "Code", "Compare", "SQL"):
            visit.open(view)
            if view == "Timeline" and page.locator(".tracks").count():
                assert visit.colours() > 1, number
                visit.press("Select the view")
                expect(page.get_by_label("Details")).to_contain_text("Length")
                page.keyboard.press("Escape")
            elif view == "Code" and "No work on a GPU" not in page.locator("main").inner_text():
                assert page.locator("tbody tr").count() > 0, number
            elif view == "SQL":
                visit.press("Run")
            text = page.locator("main").inner_text()
            assert page.get_by_role("alert").count() == 0 and "NaN" not in text and "undefined" not in text, text
        page.close()
