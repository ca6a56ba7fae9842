"""A campaign table, replayed into a log."""

from pathlib import Path

import numpy as np
import polars as pl

from engine.core.config import Config
from engine.evaluate.errors import LogError
from engine.evaluate.logs.replay import PICKED, Replay
from engine.evaluate.scoring.log import DOUBTFUL, MAX_SEGMENTS, OTHER_SEGMENT, Log, Prices, blank_rows
from engine.evaluate.scoring.scorecard import Progress
from engine.evaluate.tables.campaign import Campaign, Piece, commonest
from engine.evaluate.tables.events import table_events
from engine.models.arrays import Array


def table_log(campaign: Campaign, config: Config, refine: bool, folder: Path, progress: Progress) -> Log:
    table, spec = campaign.table, campaign.table.spec
    segment_by, column = _segment_column(campaign)
    segments = commonest(table.sample()[column], MAX_SEGMENTS) if column else {}
    log = Log(
        folder=folder,
        source=table.name,
        design=campaign.design if campaign.fits_design else DOUBTFUL,
        outcome=spec.outcome,
        actions=table.actions,
        prices=Prices.of(config),
        categorical=campaign.categorical,
        timed=table.timed,
        seed=spec.seed,
        segment_by=segment_by,
        segments=[*segments, OTHER_SEGMENT] if column else [],
        picks=["rule"] if spec.rule else [],
        warnings=list(campaign.warnings),
    )
    replay = Replay(config, table.rows, refine)
    for piece, events in table_events(campaign, config):
        progress("Replaying the table", replay.done)
        step, picks = replay.feed(events)
        if step.batch.rejected:
            place, reason = step.batch.rejected[0]
            raise LogError(f"{table.name}, {events[place]['id']}: {reason}")
        rows = _logged_rows(piece, len(table.actions))
        rows["engine"], rows["uplift"] = step.rows["offered"], step.rows["uplift"]
        rows[list(PICKED.names or ())] = picks
        if column:
            rows["segment"] = piece.frame[column].replace_strict(
                segments, default=len(segments), return_dtype=pl.Int16
            )
        log.append(rows)
    replay.sign_off(log)
    return log


def _segment_column(campaign: Campaign) -> tuple[str | None, str | None]:
    """The name and the typed column to split results by: the one asked for, or the first category."""
    if campaign.table.spec.segment:
        return campaign.table.spec.segment, "segment"
    named = list(campaign.columns.items())
    return named[campaign.categorical[0]] if campaign.categorical else (None, None)


def _logged_rows(piece: Piece, actions: int) -> Array:
    rows = blank_rows(len(piece.frame), actions, piece.x.shape[1])
    for name in ("action", "outcome", "time", "rule"):
        if name in piece.frame.columns:
            rows[name] = piece.frame[name].to_numpy()
    rows["x"], rows["customer"], rows["propensity"] = piece.x, piece.customer, piece.propensity
    rows["orders"] = rows["outcome"] > 0
    rows["probabilities"] = np.nan if piece.probabilities is None else piece.probabilities
    return rows
