"""Seconds from a click in Chromium to the agent's reply on the page, at the default strength.

usage: reply.py RUN [RUN ...]
"""

import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

OFFBOOK = Path(sys.executable).with_name("offbook")
MOVES = 8
REPLIED = """before => {
    const text = (id) => document.getElementById(id).textContent;
    return text("record").split(" ").filter(Boolean).length > before && !text("status").endsWith("thinking.");
}"""


def replies(page):
    for _ in range(MOVES):
        if not page.get_by_role("status").inner_text().endswith("Your move."):
            return
        made, began = len(page.locator("#record").inner_text().split()), time.perf_counter()
        page.locator("#board .legal, #choices button").first.click()
        page.wait_for_function(REPLIED, arg=made)
        yield time.perf_counter() - began


with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    for run in sys.argv[1:]:
        with subprocess.Popen([OFFBOOK, "play", run, "--no-browser"], stdout=subprocess.PIPE, text=True) as server:
            try:
                (page := browser.new_page(bypass_csp=True)).goto(server.stdout.readline().split()[2])
                page.get_by_text("Your move.").wait_for()
                seconds, level = list(replies(page)), page.locator("#level").input_value()
            finally:
                server.terminate()
        print(
            f"{run}: {statistics.median(seconds):.2f} s, at most {max(seconds):.2f}, with {level} simulations",
            flush=True,
        )
