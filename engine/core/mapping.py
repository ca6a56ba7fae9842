"""Turns a team's own JSON into Liftstream events."""

from engine.core.settings import Section


class EventMapping(Section):
    """The `[mapping]` table."""
