"""Draws cumulative regret, a panel per market, as one SVG image."""

import math
from html import escape

from benchmarks.quality.regret import Regret

COLOURS = ("#000000", "#e69f00", "#56b4e9", "#009e73", "#d55e00", "#cc79a7")
COLUMNS = 4
PANEL_WIDTH, PANEL_HEIGHT, MARGIN = 180, 130, 45
LEGEND_STEP = 145


def draw(results: dict[str, dict[str, Regret]]) -> str:
    """`results` maps market, then policy, to its regret. The first policy is drawn boldest."""
    policies = list(dict.fromkeys(policy for regrets in results.values() for policy in regrets))
    colours = dict(zip(policies, COLOURS, strict=False))
    width = COLUMNS * (PANEL_WIDTH + MARGIN) + MARGIN
    height = math.ceil(len(results) / COLUMNS) * (PANEL_HEIGHT + MARGIN) + 2 * MARGIN
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        _text(MARGIN, 20, "Cumulative regret through the run, as a share of the oracle's whole gain"),
    ]
    for place, (policy, colour) in enumerate(colours.items()):
        x = MARGIN + LEGEND_STEP * place
        parts += [f'<path d="M{x} 40h16" stroke="{colour}" stroke-width="3"/>', _text(x + 20, 44, policy)]
    for place, (market, regrets) in enumerate(results.items()):
        row, column = divmod(place, COLUMNS)
        x, y = MARGIN + column * (PANEL_WIDTH + MARGIN), 2 * MARGIN + row * (PANEL_HEIGHT + MARGIN)
        parts += [f'<g transform="translate({x} {y})">', *_panel(market, regrets, colours), "</g>"]
    return "\n".join([*parts, "</svg>\n"])


def _panel(market: str, regrets: dict[str, Regret], colours: dict[str, str]) -> list[str]:
    top = max(math.ceil(10 * max(regret.total for regret in regrets.values())), 1) / 10
    parts = [
        f'<path d="M0 0V{PANEL_HEIGHT}H{PANEL_WIDTH}" fill="none" stroke="#888"/>',
        _text(0, -8, market),
        _text(-24, 10, f"{top:.1f}"),
        _text(-12, PANEL_HEIGHT, "0"),
    ]
    for policy, regret in regrets.items():
        points = " ".join(
            f"{PANEL_WIDTH * step / len(regret.curve):.0f},{PANEL_HEIGHT * (1 - value / top):.1f}"
            for step, value in enumerate([0.0, *regret.curve])
        )
        colour, weight = colours[policy], 3 if colours[policy] == COLOURS[0] else 1.5
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="{weight}"/>')
    return parts


def _text(x: int, y: int, words: str) -> str:
    return f'<text x="{x}" y="{y}">{escape(words)}</text>'
