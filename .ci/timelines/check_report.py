"""The HTML report must work in a browser with no network, and keep hostile names as text.

usage: check_report.py PAGE
"""

import sys
from pathlib import Path

from chromium import open_page
from job import HOSTILE
from playwright.sync_api import Page

PAINTED = """canvas => new Set(new Uint32Array(
    canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.buffer))"""


def check_names(page: Page) -> None:
    names = page.locator("#kernels td.symbol").evaluate_all("cells => cells.map(it => it.title)")
    assert set(HOSTILE) <= set(names), names
    assert page.evaluate("window.injected") is None
    assert page.locator("img").count() == 0
    assert page.locator("script").count() == 2


def check_table(page: Page) -> None:
    def minimums() -> list[float]:
        column = page.locator("#kernels th").all_inner_texts().index("min") + 1
        cells = page.locator(f"#kernels td:nth-child({column})")
        return list(cells.evaluate_all("cells => cells.map(it => Number(it.dataset.n))"))

    before = minimums()
    assert len(set(before)) > 10
    for falling in (True, False):
        page.locator("#kernels").get_by_role("button", name="min").click()
        assert minimums() == sorted(before, reverse=falling)
    page.locator("#kernels input").fill("ЯДРО")
    assert page.locator("#kernels tbody tr:visible").count() == 1


def check_timeline(page: Page) -> None:
    canvas, window = page.locator("canvas"), page.locator("#timeline output")
    canvas.scroll_into_view_if_needed()
    compute, communication = 0xFFD96535, 0xFF1F8AE5
    assert {compute, communication} <= set(canvas.evaluate(f"it => [...({PAINTED})(it)]"))

    whole, picture, box = window.inner_text(), canvas.screenshot(), canvas.bounding_box()
    assert box
    page.mouse.move(box["x"] + 400, box["y"] + 60)
    page.mouse.down()
    page.mouse.move(box["x"] + 600, box["y"] + 60)
    page.mouse.up()
    zoomed = window.inner_text()
    assert zoomed != whole and canvas.screenshot() != picture
    assert "compute" in page.locator(".readout").inner_text()
    canvas.press("ArrowRight")
    assert window.inner_text() not in (whole, zoomed)
    page.get_by_role("button", name="All", exact=True).click()
    assert window.inner_text() == whole


def main() -> None:
    url = Path(sys.argv[1]).resolve().as_uri()
    with open_page(url) as page:
        problems: list[str] = []
        requests: list[str] = []
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("console", lambda message: problems.append(message.text))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(url)
        assert page.locator("#findings article").count() > 0
        assert page.locator("#durations figure").count() == 12
        check_names(page)
        check_table(page)
        check_timeline(page)
        for width in (1400, 400):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert not problems, problems
        assert requests == [url], requests
    print("The report works in Chromium.")


if __name__ == "__main__":
    main()
