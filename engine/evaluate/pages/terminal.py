"""A report in the terminal. Users' text is never read as markup or as control codes."""

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from engine.evaluate.interval import signed
from engine.evaluate.pages.page import Bars, Grid, Page

_COLOURS = {"good": "bold green", "bad": "bold red", "unclear": "bold"}


def print_page(page: Page, console: Console | None = None) -> None:
    """Print the headline first, then the warnings, the main tables and the notes."""
    console = console or Console()
    console.print(plain(page.headline, _COLOURS[page.tone]))
    for warning in page.warnings:
        console.print(plain(f"Warning: {warning}", "yellow"))
    for section in page.sections:
        if not section.detail:
            console.print(Text("\n") + plain(section.title, "bold"))
            for block in section.blocks:
                if isinstance(block, Bars | Grid):
                    console.print(_table(_as_grid(block) if isinstance(block, Bars) else block))
    console.print()
    for note in page.notes:
        console.print(plain(note, "dim"))


def plain(text: str, style: str = "") -> Text:
    return Text("".join(letter if letter.isprintable() else "\ufffd" for letter in text), style)


def _as_grid(bars: Bars) -> Grid:
    rows = []
    for row in bars.rows:
        value = (signed(row.value.estimate), row.value.span) if row.value else ("not estimable", "")
        rows.append([row.label, *value, *row.cells])
    return Grid([*bars.columns[:2], "95% interval", *bars.columns[2:]], rows)


def _table(grid: Grid) -> Table:
    first, *rest = map(plain, grid.columns)
    columns = [
        Column(first, overflow="fold"),
        *(Column(name, justify="right", overflow="fold") for name in rest),
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for row in grid.rows:
        table.add_row(*map(plain, row))
    return table
