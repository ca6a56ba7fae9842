"""The least that a team could write: decode, decide, join in a dict, learn and encode.

Nothing here is durable, and there are no rules, history features or repeated-id checks.
Run as `python -m benchmarks.speed.bare_loops MODEL CONFIG INPUT OUTPUT`.
"""

import random
import sys
import tomllib
from collections import deque
from pathlib import Path
from typing import Any

import orjson

EPSILON = 0.05


class River:
    """A logistic regression per action."""

    def __init__(self, actions: int) -> None:
        from river.linear_model import LogisticRegression

        self.models = [LogisticRegression() for _ in range(actions)]

    def encode(self, features: dict[str, Any]) -> Any:
        return {
            (name + value if type(value) is str else name): (1.0 if type(value) is str else value)
            for name, value in features.items()
        }

    def predict(self, inputs: Any) -> list[float]:
        scores = [model.predict_proba_one(inputs)[True] for model in self.models]
        chances = [EPSILON / len(scores)] * len(scores)
        chances[scores.index(max(scores))] += 1 - EPSILON
        return chances

    def learn(self, inputs: Any, action: int, propensity: float, bought: bool) -> None:
        self.models[action].learn_one(inputs, bought, w=1 / propensity)


class VowpalWabbit:
    def __init__(self, actions: int) -> None:
        self.workspace = _workspace(f"--cb_explore {actions}")

    def encode(self, features: dict[str, Any]) -> Any:
        return "|c " + " ".join([f"{k}={v}" if type(v) is str else f"{k}:{v}" for k, v in features.items()])

    def predict(self, inputs: Any) -> Any:
        return self.workspace.predict(inputs)

    def learn(self, inputs: Any, action: int, propensity: float, bought: bool) -> None:
        self.workspace.learn(f"{action + 1}:{-bought}:{propensity} {inputs}")


class VowpalWabbitAdf(VowpalWabbit):
    def __init__(self, actions: int) -> None:
        self.workspace = _workspace("--cb_explore_adf --quadratic ca")
        self.action_lines = [f"|a a{action}" for action in range(actions)]

    def predict(self, inputs: Any) -> Any:
        return self.workspace.predict(["shared " + inputs, *self.action_lines])

    def learn(self, inputs: Any, action: int, propensity: float, bought: bool) -> None:
        lines = ["shared " + inputs, *self.action_lines]
        lines[1 + action] = f"0:{-bought}:{propensity} {lines[1 + action]}"
        self.workspace.learn(lines)


def _workspace(options: str) -> Any:
    from vowpalwabbit import Workspace

    return Workspace(f"{options} --epsilon {EPSILON} --quiet")


MODELS: dict[str, type[River | VowpalWabbit]] = {
    "River": River,
    "Vowpal Wabbit --cb_explore": VowpalWabbit,
    "Vowpal Wabbit --cb_explore_adf": VowpalWabbitAdf,
}


def run(model_name: str, config_path: str, input_path: str, output_path: str) -> None:
    config = tomllib.loads(Path(config_path).read_text())
    names, window = ["none", *config["actions"]], float(config["outcomes"]["window"].removesuffix("s"))
    model, actions = MODELS[model_name](len(names)), range(len(names))
    last_order: dict[str, float] = {}
    waiting: deque[tuple[float, str, Any, int, float]] = deque()
    with Path(input_path).open("rb") as source, Path(output_path).open("wb") as sink:
        for line in source:
            event = orjson.loads(line)
            now, customer = event["time"], event["customer_id"]
            while waiting and waiting[0][0] + window < now:
                time, decided_for, inputs, action, propensity = waiting.popleft()
                model.learn(inputs, action, propensity, last_order.get(decided_for, 0.0) >= time)
            if event["type"] == "outcome":
                last_order[customer] = now
                continue
            inputs = model.encode(event["features"])
            chances = model.predict(inputs)
            [action] = random.choices(actions, chances)
            waiting.append((now, customer, inputs, action, chances[action]))
            decision = {
                "trigger_id": event["id"],
                "customer_id": customer,
                "action": names[action],
                "propensity": chances[action],
                "probabilities": dict(zip(names, chances, strict=True)),
            }
            sink.write(orjson.dumps(decision, option=orjson.OPT_APPEND_NEWLINE))


if __name__ == "__main__":
    run(*sys.argv[1:])
