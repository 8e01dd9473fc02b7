"""Times the app in a real browser, against a fresh server: python benchmarks/app_latency.py"""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

sys.path[0] = str(Path(__file__).resolve().parent.parent)

import psutil
from playwright.sync_api import Browser, Page, sync_playwright

from benchmarks.serving import Server, chromium
from core.data.corpus import Corpus
from core.importing.sources import load_corpus
from core.systems.recipe import TABLE_1
from core.systems.recipes import listed

ROUNDS = 3
_ALL_DONE = f"cards('done').length == {len(listed(TABLE_1))}"
_CARDS = "const cards = (s) => document.querySelectorAll(`.st-key-cards-0 [data-state=${s}]`);"
_QUERIES = [
    "Where are you from?",
    "Do you like music?",
    "How was your day?",
    "Any plans?",
    "What do you read?",
]


def until(page: Page, condition: str) -> None:
    page.wait_for_function(f"() => {{ {_CARDS} return {condition}; }}", polling=20)


def idle(page: Page) -> None:
    page.wait_for_selector('[data-test-script-state="notRunning"]')
    page.wait_for_timeout(1500)  # a person reads before they click


def timed(page: Page, act: Callable[[], object], condition: str) -> float:
    idle(page)
    began = time.perf_counter()
    act()
    until(page, condition)
    return time.perf_counter() - began


def follow(page: Page, name: str) -> Callable[[], object]:
    link = page.get_by_role("link", name=name, exact=True).element_handle()
    return lambda: link.dispatch_event("click")


def pick(page: Page) -> float:
    idle(page)
    node = page.evaluate(
        """() => { const network = document.querySelector(".fs-graph").network;
        const nodes = network.body.data.nodes.get();
        const node = nodes.slice(1).find((n) => n.shape == "diamond") ?? nodes[1];
        return { handle: node.handle, at: network.canvasToDOM(node) }; }"""
    )
    box = page.locator(".fs-graph canvas").bounding_box()
    assert box
    friends = "document.querySelector('.st-key-friends')?.innerText"
    changed = (
        f"document.querySelector('.fs-friend') && {friends} != {json.dumps(page.evaluate(friends))}"
    )
    return timed(
        page,
        lambda: page.mouse.click(box["x"] + node["at"]["x"], box["y"] + node["at"]["y"]),
        changed,
    )


def compare(page: Page, query: str) -> float:
    box = page.get_by_role("textbox", name="Message to answer")
    box.fill(query)
    page.evaluate("window.wereBusy = false")
    # The cards are blanked first, so nine finished ones after that are the new ones.
    done = f"(window.wereBusy ||= cards('busy').length > 0) && {_ALL_DONE}"
    return timed(page, lambda: box.press("Enter"), done)


def latencies(browser: Browser, home: Path) -> tuple[dict[str, float], Server]:
    page = browser.new_page(viewport={"width": 1280, "height": 900})
    page.set_default_timeout(300_000)
    began = time.perf_counter()
    server = Server(home)
    page.goto(server.address)
    until(
        page, "document.querySelector('.fs-graph')?.network && document.querySelector('.fs-friend')"
    )
    found = {"first_page": time.perf_counter() - began}
    found["pick"] = median(pick(page) for _ in range(ROUNDS))
    found["first_step"] = timed(
        page, follow(page, "Adapt"), "document.querySelector('.js-plotly-plot .point')"
    )
    found["embeddings"] = timed(
        page, follow(page, "Embeddings"), "document.querySelector('.st-key-map-left .point')"
    )
    found["compare_loading"] = timed(page, follow(page, "Compare"), _ALL_DONE)
    found["compare"] = median(compare(page, query) for query in _QUERIES[:ROUNDS])
    follow(page, "Studies")()
    page.get_by_role("button", name="Start a small study").click()
    page.goto(page.get_by_role("link", name="Rate now").get_attribute("href") or "")
    took = []
    for position in range(1, ROUNDS + 3):
        page.locator("fieldset").first.wait_for()
        page.keyboard.type("33")
        shown = f"document.querySelector('.fs-rating h1').innerText.startsWith('Item {position} ')"
        took.append(timed(page, lambda: page.keyboard.press("Enter"), shown))
    page.close()
    return found | {"next_item": median(took)}, server


def visitors(browser: Browser, server: Server, corpus: Corpus) -> bool:
    """Whether five at once get the replies that each gets alone, on fresh servers."""
    views = [
        f"{server.address}/compare?speaker={s}&query={q}"
        for s, q in zip(corpus.newcomers, _QUERIES, strict=False)
    ]
    seen: list[list[list[str]]] = []
    for groups in ([views], [[view] for view in views]):
        server.kill()
        server.start()
        seen.append([])
        for group in groups:
            pages = [browser.new_page() for _ in group]
            for page, view in zip(pages, group, strict=True):
                page.goto(view, wait_until="commit", timeout=300_000)
            for page in pages:
                page.get_by_role("button", name="Pin").wait_for(timeout=300_000)
                seen[-1].append(page.locator(".fs-reply").all_inner_texts())
                page.close()
    return seen[0] == seen[1] and all(seen[0])


def memory(browser: Browser, server: Server, corpus: Corpus, count: int) -> float:
    """The server's largest size in GB, while Compare is shown for that many newcomers."""
    page, process, largest = browser.new_page(), psutil.Process(server.process.pid), 0
    page.set_default_timeout(300_000)
    for speaker in corpus.newcomers[:count]:
        page.goto(f"{server.address}/compare?speaker={speaker}")
        page.get_by_role("button", name="Pin").wait_for()
        largest = max(largest, process.memory_info().rss)
    return largest / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--load", action="store_true", help="add five visitors at once, and the memory"
    )
    parser.add_argument("--newcomers", type=int, default=100, help="for the memory (default: 100)")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as home, sync_playwright() as playwright:
        os.environ["FRIENDSHOT_HOME"] = home
        began = time.perf_counter()
        corpus = load_corpus("chitchat")
        found: dict[str, float] = {"preparing_once": time.perf_counter() - began}
        browser = chromium(playwright)
        try:
            times, server = latencies(browser, Path(home))
            found |= times
            if args.load:
                found["same_replies"] = visitors(browser, server, corpus)
                found["memory_gb"] = memory(browser, server, corpus, args.newcomers)
        finally:
            browser.close()
            for child in psutil.Process().children():
                if "streamlit" in child.cmdline():
                    child.kill()
    print(json.dumps(found) if args.json else "\n".join(f"{k:16}{v:.2f}" for k, v in found.items()))


if __name__ == "__main__":
    main()
