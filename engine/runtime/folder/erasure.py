"""Finds erased people in the only places where a state folder holds raw ids: dead letters and decisions."""

import json
import re
from collections.abc import Iterable

import orjson


class Mentions:
    def __init__(self, customer_ids: Iterable[str]) -> None:
        self._ids = set(customer_ids)
        spellings = {spelling for customer_id in self._ids for spelling in _spellings(customer_id)}
        # A dead letter may be broken JSON, so it is searched as text. "c7" is no mention of "c70".
        self._pattern = re.compile(rf"(?<![^\W_])(?:{'|'.join(map(re.escape, spellings))})(?![^\W_])")

    def redact_dead_letter(self, line: bytes) -> bytes:
        """A dead letter that names one of the people keeps only its position."""
        try:
            letter = orjson.loads(line)
            text = f"{letter['reason']} {letter['record']}"
        except (ValueError, LookupError, TypeError):
            return self._drop_if_named(line)
        if not self._pattern.search(text):
            return line
        return orjson.dumps({**letter, "reason": "erased", "record": ""}, option=orjson.OPT_APPEND_NEWLINE)

    def drop_decision(self, line: bytes) -> bytes:
        try:
            return b"" if str(orjson.loads(line)["customer_id"]) in self._ids else line
        except (ValueError, LookupError, TypeError):
            return self._drop_if_named(line)

    def _drop_if_named(self, line: bytes) -> bytes:
        """For a line that was edited, or torn by a crash."""
        return b"" if self._pattern.search(line.decode(errors="replace")) else line


def _spellings(customer_id: str) -> set[str]:
    """The ways in which JSON writers spell an id."""
    escaped = {json.dumps(customer_id, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False)}
    return {customer_id, *escaped, *(spelling.replace("/", r"\/") for spelling in escaped)}
