import io

import pytest
from rich.console import Console

from benchmarks.coverage.logs import World, score_rows
from engine.evaluate.pages.backtest import backtest_page
from engine.evaluate.pages.terminal import print_page
from tests.support.browser import chromium

MARKUP = '"><img src=x onerror="document.title=1"></svg><b>{{ 7*7 }}'
TERMINAL_CODES = "[bold]sms[/]\x1b[2J"


@pytest.fixture(scope="module")
def page():
    return backtest_page(score_rows(World(rate=0.2).rows_of(0), ["none", MARKUP, TERMINAL_CODES]))


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def saved(page, tmp_path):
    page.write(tmp_path / "report.html")
    return tmp_path / "report.html"


def test_terminal_leads_with_the_headline_and_prints_users_text_as_text(page):
    console = Console(file=io.StringIO(), width=200)
    print_page(page, console)
    printed = console.file.getvalue()
    assert printed.startswith("The engine gains") and "cannot see the fatigue" in printed
    assert "[bold]sms[/]" in printed and "\x1b" not in printed


def test_browser_shows_users_text_as_text_and_loads_nothing(browser, saved):
    browser.open(saved, 1200)
    assert f"Who responds to {MARKUP}" in browser.evaluate("document.body.innerText")
    assert browser.evaluate("document.querySelectorAll('img, b, script, link, [src], [href]').length") == 0
    assert browser.evaluate("performance.getEntriesByType('resource').length") == 0


def test_browser_draws_the_curves_and_puts_a_gain_right_of_zero(browser, saved):
    browser.open(saved, 1200)
    curves = browser.evaluate("[...document.querySelectorAll('polyline')].map(each => each.getBBox().width)")
    assert len(curves) == 6 and min(curves) > 700
    zero, low = (
        browser.evaluate(f"document.querySelector('.highlight {part}').getBoundingClientRect().left")
        for part in (".zero", ".range")
    )
    assert low > zero + 20


@pytest.mark.parametrize("width", [390, 1200])
def test_page_fits_the_screen_with_its_headline_in_view(browser, saved, width):
    browser.open(saved, width)
    assert browser.evaluate("document.documentElement.scrollWidth") <= width
    assert 0 < browser.evaluate("document.getElementById('headline').getBoundingClientRect().bottom") < 600
