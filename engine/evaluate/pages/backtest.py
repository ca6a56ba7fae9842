"""A backtest's figures, put into words and charts."""

from datetime import UTC, datetime
from typing import Any

import numpy as np

from engine.evaluate.interval import Interval, Tone, signed
from engine.evaluate.pages.page import Bar, Bars, Grid, Lines, Page, Section

Results = dict[str, Any]

_NAMES = {
    "engine_frozen": "engine, frozen",
    "online_only": "online learner alone",
    "forest_only": "forest alone",
    "dqn_only": "DQN alone",
    "logged": "logged policy",
    "s_learner": "static S-learner",
    "causal_forest": "static causal forest",
    "rule": "your rule",
}
_ESTIMATORS = {"doubly_robust": "Doubly robust", "self_normalised": "Self-normalised", "ips": "IPS"}
_CAVEATS = {
    "observational": "Observational, not proof.",
    "doubtful": "Not proof, as the log does not fit its declared design.",
}
_NOTES = (
    "A replay cannot see the fatigue that another policy would have caused: every customer keeps the history "
    "that the log gave them. Only a live holdout measures that.",
    "The engine decides before it learns each outcome, and pays for its exploration. The static models are "
    "fitted on other customers from the whole log. The frozen engine is scored on the last fifth only.",
)


def backtest_page(results: Results) -> Page:
    """`results` come from one of the functions in `engine.evaluate.backtest`."""
    headline, tone = _headline(results)
    gain, engine = Interval.read(results["policies"]["engine"]), results["details"]["engine"]
    roi = Interval.read(engine["roi"])
    figures = [
        ("Engine's gain per decision", signed(gain.estimate) if gain else "not estimable"),
        *([("Return on spend", f"{roi.estimate:+,.0%}")] if roi else []),
        ("Contacted", f"{engine['contact_rate']:.0%}"),
        ("Rows", f"{results['rows']:,}"),
        ("Effective rows", f"{engine['effective_rows']:,}"),
        ("Design", results["design"]),
    ]
    sections = [
        _effects(results),
        _policies(results),
        _leads(results),
        *(_ranking(results, action) for action in results["ranking"]),
        _over_time(results),
        *([_segments(results)] if results["segments"] else []),
        _estimators(results),
        _overlap(results),
    ]
    title = f"Liftstream backtest of {results['source']}"
    return Page(title, headline, tone, figures, results["warnings"], sections, _NOTES)


def _name(policy: str) -> str:
    single = policy.startswith("always:")
    return policy.replace(":", " ", 1) if single else _NAMES.get(policy, policy.replace("_", " "))


def _headline(results: Results) -> tuple[str, Tone]:
    gain = Interval.read(results["policies"]["engine"])
    if gain is None:
        share = results["details"]["engine"]["unsupported"]
        cause = f"it could not have made {share:.0%} of the engine's choices" if share else "see the warnings"
        return f"This log cannot tell what the engine would gain: {cause}.", "unclear"
    opening = {
        "good": "The engine gains",
        "bad": "The engine loses",
        "unclear": "No gain is proven for the engine",
    }
    measure = f"{results['outcome']} per decision over {results['control']}"
    costs = "after costs" if _is_priced(results) else "with every action taken as free"
    headline, tone = f"{opening[gain.tone]}: {gain} {measure}, {costs}.", gain.tone
    best = results["best_single_action"]
    if best != "never" and (lead := Interval.read(results["engine_minus"].get(best))):
        relation = {"good": "beats", "bad": "trails", "unclear": "cannot be told from"}[lead.tone]
        headline += f" It {relation} the best single action, {_name(best)}: {lead}."
        tone = "unclear" if (tone, lead.tone) == ("good", "bad") else tone
    if caveat := _CAVEATS.get(results["design"]):
        return f"{caveat} {headline}", "unclear"
    return headline, tone


def _is_priced(results: Results) -> bool:
    return any(details["cost"] for details in results["details"].values())


def _effects(results: Results) -> Section:
    logged = results["overlap"]["actions"]
    rows = [
        Bar(name, Interval.read(effect), [f"{logged[name]['rows']:,}"])
        for name, effect in results["effects"].items()
    ]
    text = f"The change in {results['outcome']} per decision over {results['control']}, before cost."
    return Section("Effect of each action", text, [Bars(["Action", "Effect", "Rows"], rows)])


def _policies(results: Results) -> Section:
    priced = _is_priced(results)
    rows = []
    for name, details in results["details"].items():
        roi = Interval.read(details["roi"])
        cells = [f"{details['contact_rate']:.0%}", *[f"{roi.estimate:+,.0%}" if roi else ""] * priced]
        rows.append(Bar(_name(name), Interval.read(results["policies"][name]), cells, name == "engine"))
    estimator = _ESTIMATORS[results["estimator"]]
    text = f"Gain per decision over {results['control']}, after cost. {estimator} estimates."
    return Section(
        "Gain of each policy", text, [Bars(["Policy", "Gain", "Contacted", *["ROI"] * priced], rows)]
    )


def _leads(results: Results) -> Section:
    rows = [
        Bar(_name(name), lead, highlight=name == results["best_single_action"])
        for name, entry in results["engine_minus"].items()
        if (lead := Interval.read(entry))
    ]
    text = (
        "Paired differences on the same rows. The best single action, picked with hindsight, is highlighted."
    )
    return Section("The engine against each rival", text, [Bars(["Engine minus", "Lead"], rows)], detail=True)


def _ranking(results: Results, action: str) -> Section:
    models = {_name(name): quality for name, quality in results["ranking"][action].items()}
    curves = {name: quality["curve"] for name, quality in models.items()}
    first = next(iter(curves.values()))
    shares = np.linspace(0, 1, len(first))
    rows = [
        [
            name,
            "" if quality["qini"] is None else f"{quality['qini']:.3f}",
            signed(quality["qini_area"]),
            *(str(Interval.read(quality[top]) or "not estimable") for top in ("lift_at_10", "lift_at_30")),
        ]
        for name, quality in models.items()
    ]
    blocks: list[Bars | Lines | Grid] = [
        Lines(
            "Customers targeted, best first (%)",
            f"Gain in {results['outcome']} per customer",
            (100 * shares).tolist(),
            curves | {"random order": (first[-1] * shares).tolist()},
        ),
        Grid(
            ["Model", "Qini coefficient", "Area over random", "Effect in top 10%", "Effect in top 30%"], rows
        ),
    ]
    if deciles := results["calibration"].get(action):
        bars = [
            Bar(str(number), Interval.read(decile["measured"]), [signed(decile["predicted"])])
            for number, decile in enumerate(deciles, 1)
        ]
        blocks.append(Bars(["Engine's decile", "Measured, after cost", "Predicted"], bars))
    text = (
        "Qini curves: the higher a curve rises early, the better its model finds those whom the action moves."
    )
    return Section(f"Who responds to {action}", text, blocks, detail=True)


def _slices(heading: str, slices: dict[str, Results]) -> list[Bars]:
    rows = [
        Bar(name, Interval.read(part["gain"]), [f"{part['rows']:,}", f"{part['contact_rate']:.0%}"])
        for name, part in slices.items()
    ]
    return [Bars([heading, "Gain", "Rows", "Contacted"], rows)]


def _over_time(results: Results) -> Section:
    periods = {
        f"{number}"
        + ("" if part["start"] is None else f". {datetime.fromtimestamp(part['start'], UTC):%F %R}"): part
        for number, part in enumerate(results["over_time"], 1)
    }
    text = "The engine's gain in each tenth of the replay. It starts with no knowledge."
    return Section("Stability over time", text, _slices("Tenth", periods), detail=True)


def _segments(results: Results) -> Section:
    text = "The engine's gain in each segment. Among many segments, one may stand out by chance."
    return Section("By segment", text, _slices(results["segment_by"], results["segments"]), detail=True)


def _estimators(results: Results) -> Section:
    rows = [
        [
            _name(name),
            *(str(Interval.read(details["estimators"][key]) or "not estimable") for key in _ESTIMATORS),
            f"{details['effective_rows']:,}",
            f"{details['unsupported']:.0%}",
        ]
        for name, details in results["details"].items()
    ]
    text = "Three ways to estimate each gain. If they disagree widely, trust none."
    grid = Grid(["Policy", *_ESTIMATORS.values(), "Effective rows", "Unsupported"], rows)
    return Section("Estimators", text, [grid], detail=True)


def _overlap(results: Results) -> Section:
    overlap = results["overlap"]
    rows = [
        [name, f"{each['rows']:,}", f"{each['outcomes']:,}", f"{each['smallest_propensity'] or 0:.3g}"]
        for name, each in overlap["actions"].items()
    ]
    text = (
        f"{overlap['compared_rows']:,} rows were compared, {overlap['rows_without_contrast']:,} offered no "
        f"contrast, and {overlap['clipped_rows']:,} had their propensity clipped."
    )
    grid = Grid(["Action", "Rows", "With an outcome", "Smallest propensity"], rows)
    return Section("Overlap", text, [grid], detail=True)
