"""A folder as a user has it: a config, an events file, a decisions file and a state."""

import random
from pathlib import Path

import orjson

from tests.support.commands import Command

START = 1_772_000_000
CONFIG = """\
seed = 1
[actions.email]
cost = 0.1
[actions.sms]
cost = 0.2
[features]
orders = "number"
tier = "category"
[outcomes]
window = "1h"
[[caps]]
limit = 3
per = "1d"
"""


def trigger(name, customer, seconds, **more):
    return {"type": "trigger", "id": name, "customer_id": customer, "time": START + seconds, **more}


def shop_events(triggers: int, customers: int = 300) -> list[dict]:
    """A trigger a minute for returning customers. A third are followed by an order."""
    rng, events = random.Random(7), []
    for number in range(triggers):
        customer, seconds = f"customer-{rng.randrange(customers):04}", 60 * number
        features = {"orders": rng.randrange(9), "tier": rng.choice(["gold", "silver"])}
        events.append(trigger(f"t{number}", customer, seconds, features=features))
        if rng.random() < 1 / 3:
            order = trigger(
                f"o{number}", customer, seconds + rng.randrange(1, 3000), value=rng.randrange(5, 50)
            )
            events.append({**order, "type": "outcome"})
    return sorted(events, key=lambda event: event["time"])


def campaign_events(triggers: int) -> list[dict]:
    """Actions logged at random. Email helps or harms by tier and orders together, as only a bundle learns."""
    rng, events = random.Random(7), []
    for number in range(triggers):
        customer, orders = f"customer-{number:05}", rng.randrange(9)
        tier, action = rng.choice(["gold", "silver"]), rng.choice(["none", "email", "sms"])
        logged = {"logged_action": action, "logged_propensity": 1 / 3}
        events.append(
            trigger(f"t{number}", customer, 10 * number, features={"orders": orders, "tier": tier}, **logged)
        )
        effect = 0.45 if (tier == "gold") == (orders < 4) else -0.45
        if rng.random() < 0.5 + effect * (action == "email"):
            events.append({**trigger(f"o{number}", customer, 10 * number + 5, value=20), "type": "outcome"})
    return events


def as_lines(events) -> bytes:
    return b"".join(event if isinstance(event, bytes) else orjson.dumps(event) + b"\n" for event in events)


def read_lines(path: Path) -> list[dict]:
    """The whole lines of a file that may be absent or still being written."""
    return list(map(orjson.loads, path.read_bytes().split(b"\n")[:-1])) if path.exists() else []


class Site:
    def __init__(self, folder: Path, events=(), config: str = CONFIG):
        folder.mkdir(exist_ok=True)
        self.folder, self.state = folder, folder / "state"
        self.config, self.input = folder / "config.toml", folder / "events.jsonl"
        self.output = folder / "decisions.jsonl"
        self.config.write_text(config)
        self.append(events)

    def append(self, events) -> None:
        with self.input.open("ab") as file:
            file.write(as_lines(events))

    def command(self, name, *arguments, **options) -> Command:
        return Command(name, "--config", self.config, "--state", self.state, *arguments, **options)

    def start(self, *arguments, **options) -> Command:
        """A replay, unless `--live` is among the arguments."""
        files = ("--input", self.input, "--output", self.output)
        return self.command("run", "--replay", *files, *arguments, **options)

    def run(self, *arguments, **options) -> bytes:
        """Run to the end of the input, and give the whole output."""
        self.start(*arguments, **options).succeeded()
        return self.output.read_bytes()

    def ask(self, name, *arguments) -> dict:
        return orjson.loads(self.command(name, *arguments, "--json").succeeded().out)

    def decisions(self) -> list[dict]:
        return read_lines(self.output)

    def dead_letters(self) -> list[dict]:
        return read_lines(self.state / "dead-letters.jsonl")

    def state_bytes(self) -> bytes:
        return b"".join(path.read_bytes() for path in self.state.iterdir())
