"""An experiment's plan, put into words."""

from typing import Any

from engine.evaluate.pages.page import Grid, Page, Section


def plan_page(planned: dict[str, Any]) -> Page:
    duration = f", which takes {planned['days']:,} days" if planned["days"] else ""
    headline = (
        f"Enrol {planned['customers']:,} customers{duration}, for a chance of {planned['power']:.0%} "
        f"to prove a lift of {100 * planned['lift']:g}% with a holdout of {100 * planned['holdout']:g}%."
    )
    rows = [
        [name, f"{size['customers']:,}", f"{size['days']:,}" if size["days"] else "-"]
        for name, size in (
            ("At any time, as `report` does", planned),
            ("Once, at the end", planned["read_once"]),
        )
    ]
    section = Section("Customers needed", "", [Grid(["Read", "Customers", "Days"], rows)])
    note = "Add the time over which the baseline was measured: the last customer needs it too."
    return Page("Liftstream power", headline, sections=[section], notes=[note])
