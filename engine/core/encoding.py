"""Decisions as JSON Lines. orjson writes each column, and one compiled loop weaves them into lines."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import accumulate

import numpy as np
import orjson

from engine.core.schema import GROUPS, Reason, Schema
from engine.models.arrays import Array, compiled

_GROUPS = [orjson.dumps(name) for name in GROUPS]
_END_OF_TEXT, _END_OF_NUMBER = b"\n"[0], b","[0]


def encode_decisions(
    schema: Schema, ids: list[str], customer_ids: list[str], rows: Array, chances: Array, uncertainty: Array
) -> bytes:
    """`chances` are the engine's own probabilities, in full precision."""
    template = _template(schema)
    reasons = np.ascontiguousarray(rows["blocked"])
    texts = {
        "trigger_id": map(orjson.dumps, ids),
        "customer_id": map(orjson.dumps, customer_ids),
        "action": template.names[rows["chosen"]],
        "blocked": map(template.blocked.__getitem__, reasons.view(f"V{reasons.shape[1]}").ravel().tolist()),
        "group": map(_GROUPS.__getitem__, rows["group"].tolist()),
    }
    numbers = {
        "time": rows["time"],
        "propensity": chances[np.arange(len(rows)), rows["chosen"]],
        "probabilities": chances,
        "uplift": rows["uplift"][:, 1:],
        "uncertainty": uncertainty[:, 1:],
        "long_run": rows["long_run"][:, 1:],
        "explored": rows["explored"],
        "model_version": rows["version"],
    }
    columns = [
        b"\n".join(texts[name]) + b"\n" if name in texts else _numbers(numbers[name])
        for name in template.columns
    ]
    ends = np.array(
        [_END_OF_TEXT if name in texts else _END_OF_NUMBER for name in template.columns], np.uint8
    )
    cursors = np.array([0, *accumulate(map(len, columns))])
    lines = np.empty(cursors[-1] + len(rows) * len(template.text), np.uint8)
    values = np.frombuffer(b"".join(columns), np.uint8)
    size = _weave(template.text, template.breaks, template.sources, values, cursors, ends, len(rows), lines)
    return lines[:size].tobytes()


def _numbers(values: Array) -> bytes:
    return orjson.dumps(values.ravel(), option=orjson.OPT_SERIALIZE_NUMPY)[1:-1] + b","


class _Blocked(dict[bytes, bytes]):
    """JSON objects by row of reasons."""

    def __init__(self, actions: list[str]) -> None:
        self._actions = actions

    def __missing__(self, reasons: bytes) -> bytes:
        if len(self) > 4096:
            self.clear()
        pairs = zip(self._actions, reasons, strict=True)
        self[reasons] = orjson.dumps({name: Reason(code).name.lower() for name, code in pairs if code})
        return self[reasons]


class _Template:
    """A line as fixed text with gaps. The gap at `breaks[i]` takes the next value of column `sources[i]`."""

    def __init__(self, schema: Schema) -> None:
        self.names = np.array([orjson.dumps(name) for name in schema.actions], object)
        self.blocked = _Blocked(schema.actions)
        text, breaks, gaps = bytearray(), [], []
        for part in self._parts(schema.config.rollout.shadow):
            if isinstance(part, bytes):
                text += part
            else:
                breaks.append(len(text))
                gaps.append(part)
        self.columns = list(dict.fromkeys(gaps))
        self.text, self.breaks = np.array(text, np.uint8), np.array([*breaks, len(text)])
        self.sources = np.array([self.columns.index(gap) for gap in gaps])

    def _parts(self, shadow: bool) -> Iterator[bytes | str]:
        """Bytes are fixed text, and a string is a gap for that column."""
        yield from (b'{"trigger_id":', "trigger_id", *self._plain("customer_id", "time"))
        if shadow:
            others = b"".join(b",%s:0.0" % name for name in self.names[1:])
            yield b',"action":"none","propensity":1.0,"probabilities":{"none":1.0%s},"shadow":{' % others
        yield from (b'"action":' if shadow else b',"action":', "action", *self._plain("propensity"))
        yield from self._by_action("probabilities", ["probabilities"])
        yield b"}" * shadow
        for name in ("uplift", "uncertainty", "long_run"):
            yield from self._by_action(name, [b"0.0"])
        yield from (*self._plain("explored", "blocked", "group", "model_version"), b"}\n")

    @staticmethod
    def _plain(*names: str) -> Iterator[bytes | str]:
        for name in names:
            yield from (f',"{name}":'.encode(), name)

    def _by_action(self, name: str, for_none: Iterable[bytes | str]) -> Iterator[bytes | str]:
        yield from (f',"{name}":{{"none":'.encode(), *for_none)
        for action in self.names[1:]:
            yield from (b",%s:" % action, name)
        yield b"}"


_template = lru_cache(maxsize=16)(_Template)


@compiled
def _weave(
    text: Array,
    breaks: Array,
    sources: Array,
    values: Array,
    cursors: Array,
    ends: Array,
    count: int,
    lines: Array,
) -> int:
    # Unsigned places spare every access a check for counting from the end.
    size, one = np.uint64(0), np.uint64(1)
    for _ in range(count):
        start = np.uint64(0)
        for gap in range(len(breaks)):
            while start < np.uint64(breaks[gap]):
                lines[size] = text[start]
                size, start = size + one, start + one
            if gap < len(sources):
                at, end = np.uint64(cursors[sources[gap]]), ends[sources[gap]]
                while values[at] != end:
                    lines[size] = values[at]
                    size, at = size + one, at + one
                cursors[sources[gap]] = at + one
    return int(size)
