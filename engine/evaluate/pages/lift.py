"""The live report's figures, put into words and charts."""

from typing import Any

from engine.evaluate.interval import Interval, Tone, signed
from engine.evaluate.live.sequential import FEWEST_CUSTOMERS
from engine.evaluate.pages.page import Bar, Bars, Grid, Page, Section

_NAMES = {"engine": "Engine", "holdout": "Holdout", "business_as_usual": "Business as usual"}
_NOTES = (
    "Profit is order value times margin, less the cost of the engine's actions. Each order counts once. "
    "What business as usual spends is subtracted only where the engine is told of its messages.",
    "Intervals are 95% confidence sequences, narrowed by each customer's earlier spend: "
    "they may be read as often as you like.",
)


def lift_page(report: dict[str, Any]) -> Page:
    """`report` comes from `lift_report`."""
    headline, tone = _headline(report)
    engine, total = report["groups"]["engine"], Interval.read(report["lift"]["holdout"]["total"])
    figures = [
        ("Incremental profit", signed(total.estimate) if total else "not yet known"),
        ("Customers served", f"{engine['customers']:,}"),
        ("Contacts", f"{engine['contacts']:,}"),
        ("Spent", f"{engine['cost']:,.2f}"),
        ("Sample ratio", "as configured" if report["sample_ratio_ok"] else "mismatch"),
    ]
    sections = [_lift(report), _groups(report), _segments(report), _phases(report)]
    return Page("Liftstream lift report", headline, tone, figures, report["warnings"], sections, _NOTES)


def _headline(report: dict[str, Any]) -> tuple[str, Tone]:
    lift = report["lift"]["holdout"]
    each, total = Interval.read(lift["per_customer"]), Interval.read(lift["total"])
    if not report["sample_ratio_ok"]:
        return "Do not rely on these figures: the groups are not the sizes that chance would give.", "bad"
    if each is None or total is None:
        return f"No lift can be measured yet: {_obstacle(report['phases'])}.", "unclear"
    opening = {
        "good": "The engine earns more than the holdout",
        "bad": "The engine has so far earned less than the holdout",
        "unclear": "No gain over the holdout is proven yet",
    }[each.tone]
    return f"{opening}: {each} a customer, {total} in total.", each.tone


def _obstacle(phases: list[dict[str, Any]]) -> str:
    live = [phase for phase in phases if not phase["shadow"]]
    if phases and not live:
        return "the engine has only run in shadow mode"
    if live and not any(phase["holdout"] for phase in live):
        return "there is no holdout; set holdout.share above 0"
    return (
        f"it takes {FEWEST_CUSTOMERS} customers in both the engine's group and the holdout, and some orders"
    )


def _lift(report: dict[str, Any]) -> Section:
    rows = [
        Bar(_NAMES[group], Interval.read(lift["per_customer"]), [str(Interval.read(lift["total"]) or "")])
        for group, lift in report["lift"].items()
        if group == "holdout" or report["groups"][group]["customers"]
    ]
    return Section(
        "Incremental profit",
        "What the engine's customers brought, beyond customers who were set aside at random.",
        [Bars(["Against", "Per customer", "In total"], rows)],
    )


def _groups(report: dict[str, Any]) -> Section:
    rows = [
        [
            _NAMES[name],
            *_volume(group),
            f"{group['cost']:,.2f}",
            f"{group['profit'] / group['customers']:,.3f}",
        ]
        for name, group in report["groups"].items()
        if group["customers"]
    ]
    return Section(
        "Groups",
        "Plain totals, not adjusted for phases or earlier spend. A customer counts once in each phase.",
        [Grid(["Group", "Customers", "Contacts each", "Cost", "Profit each"], rows)],
    )


def _segments(report: dict[str, Any]) -> Section:
    rows = [
        Bar(name, Interval.read(each["lift"]), _volume(each)) for name, each in report["segments"].items()
    ]
    return Section(
        "By segment",
        "Profit per customer over the same segment's holdout, and how often the engine made contact.",
        [Bars(["Segment", "Per customer", "Customers", "Contacts each"], rows)],
    )


def _phases(report: dict[str, Any]) -> Section:
    rows = [
        Bar(
            f"{number}. {(phase['started'] or '')[:10]}",
            Interval.read(phase["lift"]),
            [
                "shadow" if phase["shadow"] else f"{phase['ramp']:.0%}",
                f"{phase['holdout']:.1%}",
                " / ".join(f"{count:,}" for count in phase["customers"].values()),
            ],
        )
        for number, phase in enumerate(report["phases"], 1)
    ]
    return Section(
        "By phase",
        "A phase begins when the ramp, the holdout or shadow mode changes. Groups are compared within each.",
        [Bars(["Phase", "Per customer", "Ramp", "Holdout", "Engine / holdout / usual"], rows)],
        detail=len(rows) < 2,
    )


def _volume(group: dict[str, Any]) -> list[str]:
    return [f"{group['customers']:,}", f"{group['contacts'] / max(1, group['customers']):.2f}"]
