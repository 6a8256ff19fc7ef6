"""The page on which a person plays, in Chromium."""

import re
import signal
from contextlib import contextmanager

import pytest
import requests
from own_games import Boxes
from playwright.sync_api import expect
from rig import started

from offbook.actors import load_policy
from offbook.cli.play import serving

PHONE = {"width": 360, "height": 640}
UNTRAINED = {"algorithm": "alphazero", "games": 4, "steps": 1, "network": {"width": 8}}


@contextmanager
def playing(browser, run):
    """It fails if the page has an error, asks another address for anything, or is wider than a phone."""
    with serving(load_policy(run).agent, "<u>a game", 200) as address:
        page, faults = browser.new_page(viewport=PHONE), []
        page.on("pageerror", lambda error: faults.append(error))
        page.route(lambda url: not url.startswith(address), lambda route: (faults.append(route), route.abort()))
        page.goto(address)
        expect(page.get_by_role("status")).to_have_text("Your move.")
        yield page
        assert not faults and page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
        expect(page.get_by_role("heading")).to_have_text("<u>a game")
        page.close()


def stones(page, first, second):
    expect(page.locator("#board .first")).to_have_count(first)
    expect(page.locator("#board .second")).to_have_count(second)


def test_connect_four_is_played_by_clicks_with_either_colour_undone_and_lost(browser, connect4):
    with playing(browser, connect4) as page:
        cells, status = page.locator("#board button"), page.get_by_role("status")
        expect(cells.locator("b").first).to_contain_text("%")
        expect(page.locator("#value")).to_contain_text(re.compile(r"Value [+−]\d\.\d\d"))  # noqa: RUF001
        cells.nth(3).click()  # the top of a column
        stones(page, 1, 1)
        expect(cells.nth(38)).to_have_class("first")
        page.get_by_text("Undo", exact=True).click()
        stones(page, 0, 0)
        page.select_option("#side", "1")
        stones(page, 1, 0)
        expect(status).to_have_text(re.compile(r"offbook played \d\. Your move\."))

        page.select_option("#side", "both")
        page.get_by_text("New game", exact=True).click()
        stones(page, 0, 0)
        for count, column in enumerate((0, 1, 0, 1, 0, 1), 1):
            cells.nth(column).click()
            stones(page, (count + 1) // 2, count // 2)
        expect(cells.nth(14)).to_contain_text("100%+1.00")
        page.select_option("#side", "1")
        expect(status).to_have_text("offbook played 1. offbook wins.")


@pytest.mark.slow
def test_the_keyboard_alone_plays_hides_the_search_and_undoes_and_the_strength_is_sent(browser, tictactoe):
    with playing(browser, tictactoe) as page:
        for key in ("Tab", "ArrowRight", "ArrowDown", "Enter"):
            page.keyboard.press(key)
        stones(page, 1, 1)
        expect(page.locator(":focus")).to_have_accessible_name("Row 2, column 2: first player's")
        expect(page.locator("#board b").first).to_be_visible()
        page.keyboard.press("h")
        expect(page.locator("#board b")).to_have_count(0)
        page.keyboard.press("u")
        stones(page, 0, 0)
        page.select_option("#level", "10")
        with page.expect_request(lambda request: '"simulations":10}' in (request.post_data or "")):
            page.select_option("#side", "1")


def test_go_has_a_pass_beside_its_board(browser, run):
    with playing(
        browser,
        run(env="go", env_args={"size": 19}, self_play={"opening_moves": 722}, search={"simulations": 1}, **UNTRAINED),
    ) as page:
        page.select_option("#side", "both")
        expect(page.locator("#board button")).to_have_count(361)
        for status in ("The second player moves.", "The second player wins."):
            page.get_by_role("button", name=re.compile("^pass")).click()
            expect(page.get_by_role("status")).to_have_text(status)


def test_a_game_without_a_grid_shows_its_text_and_its_moves_as_text(browser, run):
    with playing(browser, run(env=Boxes, **UNTRAINED)) as page:
        expect(page.locator("#text")).to_have_text("<i>\n|||\n||||\n|||||")
        page.get_by_role("button", name="<b>take_2_row_3").click()
        expect(page.get_by_role("status")).to_contain_text("offbook played <b>take")


def test_the_command_serves_its_own_page_alone_refuses_bad_moves_and_ends_on_ctrl_c(tictactoe):
    with started("play", tictactoe.path, "--no-browser") as server:
        address = re.search(r"http://127\.0\.0\.1:\d+/", server.stdout.readline())[0]

        def ask(body, **headers):
            return requests.post(
                address + "position", json=body, headers={"Origin": address[:-1]} | headers, timeout=30
            )

        assert ask({"moves": [0, 3, 1, 4], "simulations": 50}).json()["analysis"]["move"] == 2
        assert "Move 2 (0) is not legal" in ask({"moves": [0, 0]}).json()["error"]
        bad = [{"moves": [10**30]}, {"moves": "1"}, {"moves": [], "simulations": 10**9}, []]
        assert [ask(body).status_code for body in bad] == [400] * 4
        assert [ask({"moves": []}, **{name: "example.com"}).status_code for name in ("Origin", "Host")] == [403] * 2
        server.send_signal(signal.SIGINT)
        assert (server.communicate(timeout=30)[1], server.returncode) == ("", 0)
