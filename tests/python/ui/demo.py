"""Goes through every view of the demo. Arguments: the URL, and the text of the demo's report."""

import re
import sys

import readers
from playwright.sync_api import expect
from visiting import chromium

url, report = sys.argv[1], " ".join(sys.argv[2].split())


def overview(visit):
    assert f"median {visit.tile('Median step').inner_text()}," in report
    assert f"Steps took {visit.tile('Goodput').inner_text()} of" in report
    assert f"runs at {visit.tile('Share of peak').inner_text()} of" in report
    assert f"({visit.tile('GPU idle').inner_text()})" in report
    for title in ("Top lines", "Top kernels", "Why the GPU waited", "Goodput"):
        rows = visit.card(title).locator("tbody tr").all_inner_texts()[:8]
        assert rows and all(" ".join(row.split()[:3]) in report for row in rows), rows
    assert visit.card("Memory").locator("canvas").is_visible()
    start, end = visit.after(visit.card("Step time").locator("canvas").click)
    assert "#timeline" in visit.page.url and 10e6 < end - start < 100e6


def zoom_and_pan(visit):
    page, canvas = visit.page, visit.page.locator(".tracks canvas")
    assert visit.colours() > 5
    whole = visit.after(lambda: visit.press("Whole run"))
    canvas.hover(position={"x": 1300, "y": 90})
    closer = visit.after(lambda: page.mouse.wheel(0, -200))
    assert whole[0] < closer[0] and closer[1] < whole[1]
    page.go_back()
    assert (int(visit.values()["from"]), int(visit.values()["to"])) == whole
    page.go_forward()
    view = closer
    for key, longer, later in [("w", -1, None), ("s", 1, None), ("a", 0, -1), ("d", 0, 1)]:
        before, view = view, visit.after(lambda key=key: page.keyboard.press(key))
        growth = (view[1] - view[0]) / (before[1] - before[0]) - 1
        assert growth * longer > 0.05 if longer else abs(growth) < 0.01 and (view[0] - before[0]) * later > 0, key
    assert visit.after(lambda: page.mouse.wheel(-100, 0))[0] < view[0]
    view = visit.after(lambda: page.keyboard.press("0"))

    def drag():
        canvas.drag_to(canvas, source_position={"x": 900, "y": 400}, target_position={"x": 700, "y": 400})

    assert visit.after(drag)[0] > view[0]


def one_kernel(visit, open_again):
    page, panel = visit.page, visit.page.get_by_label("Details")
    page.keyboard.press("/")
    page.keyboard.type("aten::addmm")
    visit.after(lambda: page.keyboard.press("Enter"))
    while "nvjet" not in panel.inner_text():
        visit.after(lambda: page.keyboard.press("Enter"))
    for words in (
        "cuLaunchKernel",
        "train_gpt.py:33",
        "blocks.0.qkv",
        "[16384, 768]",
        "TFLOP/s",
        "q, k, v = self.qkv(",
    ):
        expect(panel).to_contain_text(words)
    expect(open_again(page.url).page.get_by_label("Details")).to_contain_text("blocks.0.qkv")
    # In the first step the next kernel is far away, so the arrow moves the view towards it.
    start = int(visit.values()["from"])
    page.locator(".tracks canvas").focus()
    assert visit.after(lambda: page.keyboard.press("ArrowRight"))[0] > start


def selection(visit):
    page, panel = visit.page, visit.page.get_by_label("Details")
    page.goto(f"{url}#timeline")
    visit.settle()
    visit.after(lambda: page.locator(".tracks canvas").click(position={"x": 770, "y": 52}))
    expect(panel.locator("h2")).to_contain_text("Step 10")
    for key, step in [("ArrowRight", "Step 11"), ("ArrowLeft", "Step 10")]:
        visit.after(lambda key=key: page.keyboard.press(key))
        expect(panel.locator("h2")).to_contain_text(step)
    expect(panel).to_contain_text(re.compile(r"Kernels\s*762 in 45"))
    with page.expect_download() as saved:
        visit.press("Save for Perfetto")
    assert readers.by_perfetto(saved.value.path())["kernel_dispatch"][0] == 762
    panel.get_by_role("link", name="Compare with a typical step").click()
    expect(visit.tile("Step 10")).to_contain_text("47.")
    expect(visit.card("Lines")).to_contain_text("train_gpt.py:36")
    page.go_back()
    panel.get_by_role("link", name="Show its code").click()
    expect(page.locator("tbody tr").first).to_contain_text(re.compile(r"14\.\d ms"))
    page.get_by_role("link", name="Show the whole run").click()


def code(visit):
    page, first = visit.page, visit.page.locator("tbody tr").first
    expect(first).to_contain_text("296.8 ms")
    expect(page.locator(".listing .chosen")).to_contain_text(re.compile(r"296\.8 ms\s*36\s*return x \+ self\.mlp"))
    page.locator(".flame button", has_text="train_gpt.py:33").first.click()
    expect(page.locator(".listing .chosen")).to_contain_text("q, k, v")
    for table, words in [("Modules", "blocks.*"), ("Operators", "aten::copy_"), ("Kernels", "106.5 ms")]:
        page.get_by_label("Tables").get_by_role("link", name=table).click()
        expect(first).to_contain_text(words)
    visit.press("Calls")
    page.reload()
    expect(first).to_contain_text("2,980")


def sql(visit):
    page = visit.page
    visit.open("SQL")
    page.get_by_label("Query").fill("SELECT count(*) AS kernels, min(start_ns) AS first_ns FROM kernels")
    page.keyboard.press("Control+Enter")
    expect(page.locator("tbody td").first).to_have_text("15829")
    with page.expect_download() as saved:
        visit.press("Save as CSV")
    assert saved.value.path().read_text() == f"kernels,first_ns\n15829,{page.locator('tbody td').last.inner_text()}\n"
    page.get_by_label("Query").fill("SELECT nothing FROM kernels")
    visit.press("Run")
    expect(page.get_by_role("alert")).to_contain_text("nothing")
    page.get_by_label("Query").fill(
        "SELECT count(*) FROM kernels a, kernels b, kernels c WHERE a.step + b.step < c.step"
    )
    page.keyboard.press("Control+Enter")
    visit.press("Cancel")
    expect(page.locator(".result")).to_contain_text("cancelled")


with chromium() as open_page:
    visit = open_page(url, color_scheme="dark")
    visit.settle()
    background = "getComputedStyle(document.body).backgroundColor"
    dark = visit.page.evaluate(background)
    visit.press("Light theme")
    assert visit.page.evaluate(background) != dark
    overview(visit)
    zoom_and_pan(visit)
    visit.after(lambda: visit.press("Whole run"))
    one_kernel(visit, open_page)
    selection(visit)
    code(visit)
    sql(visit)
