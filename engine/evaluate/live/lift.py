"""What the live engine earned, measured against its holdout and business-as-usual groups."""

from datetime import UTC, datetime
from math import isfinite
from typing import Any

from engine.core.schema import GROUPS
from engine.core.tally import MOMENTS, Tally
from engine.evaluate.interval import Interval, entry_of
from engine.evaluate.live.sequential import FEWEST_CUSTOMERS, Lift, Moments, lift, sample_ratio_p_value

SAMPLE_RATIO_ALARM = 0.001
NEGLECT_RATIO = 0.25
_ALL = slice(None)


def holdout_lift(tally: Tally) -> Interval | None:
    """Profit per customer over the holdout, with an anytime-valid 95% interval. None until measurable."""
    measured = _lift_over(tally, "holdout")
    return measured.per_customer if measured else None


def lift_report(tally: Tally) -> dict[str, Any]:
    """Every figure of the live report, as `liftstream report --json` prints them."""
    phases = [_phase(tally, phase) for phase in range(len(tally.phases))]
    segments = {
        name: _volume(tally, "engine", segment)
        | {"lift": _per_customer(_lift_over(tally, "holdout", segment))}
        for place, name in enumerate(tally.segments)
        if tally.sums[:, :, (segment := slice(place, place + 1))].any()
    }
    report = {
        "lift": {group: _entry(_lift_over(tally, group)) for group in GROUPS if group != "engine"},
        "groups": {group: _volume(tally, group) for group in GROUPS},
        "sample_ratio_ok": all(phase["sample_ratio_p_value"] >= SAMPLE_RATIO_ALARM for phase in phases),
        "phases": phases,
        "segments": segments,
    }
    return report | {"warnings": _warnings(report)}


def _live_phases(tally: Tally) -> list[int]:
    return [place for place, phase in enumerate(tally.phases) if not phase["shadow"]]


def _moments(tally: Tally, phases: list[int], group: str, segment: slice = _ALL) -> Moments:
    sums = tally.sums[phases, GROUPS.index(group), segment].sum(axis=(0, 1))
    return Moments(**dict(zip(MOMENTS, sums.tolist(), strict=True)))


def _pair(tally: Tally, phase: int, control: str, segment: slice = _ALL) -> tuple[Moments, Moments]:
    return _moments(tally, [phase], "engine", segment), _moments(tally, [phase], control, segment)


def _lift_over(tally: Tally, control: str, segment: slice = _ALL) -> Lift | None:
    return lift([_pair(tally, phase, control, segment) for phase in _live_phases(tally)])


def _per_customer(measured: Lift | None) -> dict[str, Any]:
    return entry_of(measured.per_customer if measured else None)


def _entry(measured: Lift | None) -> dict[str, Any]:
    return {
        "per_customer": _per_customer(measured),
        "total": entry_of(measured.total if measured else None),
        "customers": measured.customers if measured else 0,
    }


def _volume(tally: Tally, group: str, segment: slice = _ALL) -> dict[str, Any]:
    sums = _moments(tally, _live_phases(tally), group, segment)
    return {
        "customers": round(sums.customers),
        "contacts": round(sums.contacts),
        "cost": sums.cost,
        "profit": sums.profit,
    }


def _phase(tally: Tally, place: int) -> dict[str, Any]:
    phase = tally.phases[place]
    holdout, ramp, started = phase["holdout"], phase["ramp"], phase["started"]
    shares = {
        "engine": (1 - holdout) * ramp,
        "holdout": holdout,
        "business_as_usual": (1 - holdout) * (1 - ramp),
    }
    counts = {group: round(_moments(tally, [place], group).customers) for group in shares}
    dated = started is not None and isfinite(started)
    return {
        **phase,
        "started": datetime.fromtimestamp(started, UTC).isoformat(timespec="seconds") if dated else None,
        "customers": counts,
        "sample_ratio_p_value": sample_ratio_p_value(list(counts.values()), list(shares.values())),
        "lift": _per_customer(None if phase["shadow"] else lift([_pair(tally, place, "holdout")])),
    }


def _warnings(report: dict[str, Any]) -> list[str]:
    warnings = []
    engine, measured = report["groups"]["engine"], report["lift"]["holdout"]["customers"]
    for number, phase in enumerate(report["phases"], 1):
        if phase["sample_ratio_p_value"] < SAMPLE_RATIO_ALARM:
            warnings.append(
                f"In phase {number}, group sizes do not fit the configured shares. "
                "Look for triggers that are dropped or added according to the customer's group."
            )
    if 0 < measured < engine["customers"]:
        warnings.append(
            f"{engine['customers'] - measured:,} of the engine's customers are left out of the lift: "
            f"their phase has fewer than {FEWEST_CUSTOMERS} customers in a group."
        )
    usual = engine["contacts"] / max(1, engine["customers"])
    for name, segment in report["segments"].items():
        rate = segment["contacts"] / max(1, segment["customers"])
        if segment["customers"] >= FEWEST_CUSTOMERS and rate < NEGLECT_RATIO * usual:
            warnings.append(
                f"Segment {name!r} is seldom contacted: "
                f"{rate:.2f} times a customer, against {usual:.2f} overall."
            )
    return warnings
