"""The sampler and the statistics, against closed forms."""

from itertools import combinations

import numpy as np
import pytest

from engine.errors import StateError
from engine.models import storage
from engine.models.drift import DriftWatch
from engine.models.gibbs import Problem, sample
from engine.models.statistics import Lesson, Statistics


def test_the_sampler_matches_the_posterior_found_by_trying_every_model():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 5))
    x[:, 1] = 0.9 * x[:, 0] + 0.3 * x[:, 1]
    y = 0.4 * x[:, 0] + 0.25 * x[:, 3] + rng.normal(size=60)
    gram, moments, precision, odds = x.T @ x, x.T @ y, 4.0, -1.0

    weights, means, members = [], [], []
    for held in (list(held) for size in range(6) for held in combinations(range(5), size)):
        posterior = gram[np.ix_(held, held)] + precision * np.eye(len(held))
        mean = np.zeros(5)
        mean[held] = np.linalg.solve(posterior, moments[held])
        evidence = (mean @ moments - np.linalg.slogdet(posterior / precision)[1]) / 2
        weights.append(np.exp(evidence + odds * len(held)))
        means.append(mean)
        members.append(mean != 0)

    problem = Problem(
        gram[None], np.zeros((1, 1), np.int64), moments, np.full(5, precision), np.full(5, odds)
    )
    mean, draws, _ = sample(problem, np.zeros(0, np.int64), 4000, rng)
    assert mean == pytest.approx(np.average(means, 0, weights), abs=0.02)
    assert (draws != 0).mean(0) == pytest.approx(np.average(members, 0, weights), abs=0.04)


def test_statistics_learned_apart_add_up_to_those_learned_together():
    rng = np.random.default_rng(0)
    columns, counts = rng.random((4, 200), np.float32), rng.random((3, 200), np.float32)
    lesson = Lesson(
        columns,
        rng.integers(2, size=200),
        rng.random(200),
        counts,
        rng.random(200),
        np.arange(200.0),
        np.ones((2, 200)),
    )
    together, early, late = (Statistics.empty(2, 4) for _ in range(3))
    together.learn(lesson, 150, 100)
    early.learn(Lesson(*(part[..., :80] for part in lesson)), 150, 100)
    late.learn(Lesson(*(part[..., 80:] for part in lesson)), 150, 100)
    early.add(late, 100)
    assert early.counts == pytest.approx(together.counts, rel=1e-4)
    rows = (lesson.time >= 150) & (lesson.action == 1)
    weighted = (columns * lesson.weight * 0.5 ** ((199 - lesson.time) / 100))[:, rows]
    assert together.counts[1, 1, :4, :4] == pytest.approx(weighted @ columns[:, rows].T, rel=1e-4)


@pytest.mark.parametrize("later_rate", [0.1, 0.07])
def test_drift_is_dated_when_there_is_one_and_not_otherwise(later_rate):
    rng, time = np.random.default_rng(0), np.arange(300_000.0)
    orders = rng.random(len(time)) < np.where(time < 200_000, 0.1, later_rate)
    found = DriftWatch().observe(time, np.full(len(time), 0.1), orders - 0.1, rng.normal(size=len(time)))
    assert found == (None if later_rate == 0.1 else pytest.approx(200_000, abs=2500))


def test_damaged_or_newer_bytes_are_refused(monkeypatch):
    tree = {"never": -np.inf, "rows": np.ones(3, [("a", "f4", 2), ("b", "u1")])}
    data = storage.pack("bundle", tree)
    again = storage.unpack("bundle", data)
    assert again["never"] == -np.inf and np.array_equal(again["rows"], tree["rows"])
    for damaged in b"", data[:-1], data[:-1] + b"?", storage.pack("learner", tree):
        with pytest.raises(StateError, match="damaged"):
            storage.unpack("bundle", damaged)
    monkeypatch.setattr(storage, "FORMAT_VERSION", storage.FORMAT_VERSION - 1)
    with pytest.raises(StateError, match="too new"):
        storage.unpack("bundle", data)
