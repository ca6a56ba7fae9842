import numpy as np
import pytest

from engine.refine.forest import centred, export, fit_forest, grow


def confounded_log(effect, rows=8000):
    """Likely buyers are contacted far more often than the rest."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 4)).astype(np.float32)
    contact = np.where(x[:, 0] > 0, 0.4, 0.1)
    probabilities = np.column_stack([1 - 2 * contact, contact, contact])
    action = (rng.random((rows, 1)) > probabilities.cumsum(1)[:, :-1]).sum(1)
    y = np.tanh(3 * x[:, 0]) + effect(x) * (action == 1) + rng.normal(0, 0.3, rows)
    return x, action, probabilities, y


def test_the_arrays_give_econmls_own_estimates():
    x, action, probabilities, y = confounded_log(lambda x: x[:, 1] > 0)
    forest = grow(x, *centred(x, action, probabilities, y, np.arange(len(x)) % 2), seed=1)
    served, _ = export([forest], 1.0).estimate(np.ascontiguousarray(x.T), np.zeros(len(x), np.int64))
    assert pytest.approx(forest.predict(x), abs=1e-3) == served.T


def test_it_finds_no_effect_where_targeting_only_mimics_one():
    x, action, probabilities, y = confounded_log(lambda x: 0)
    assert y[action == 1].mean() - y[action == 0].mean() > 0.5
    assert np.abs(fit_forest(x, action, probabilities, y).effects(x).mean(0)).max() < 0.04


def test_it_finds_who_responds_despite_missing_values():
    x, action, probabilities, y = confounded_log(lambda x: x[:, 1] > 0)
    x[::7, 2] = np.nan
    effects = fit_forest(x, action, probabilities, y).effects(x)
    assert effects[x[:, 1] > 0.2].mean(0) == pytest.approx([1, 0], abs=0.1)
    assert effects[x[:, 1] < -0.2].mean(0) == pytest.approx([0, 0], abs=0.1)


def test_a_contact_that_was_never_offered_hides_nothing_about_another():
    x, action, probabilities, y = confounded_log(lambda x: x[:, 1] > 0)
    kept = action < 2
    probabilities[:, 2] = 0
    effects = fit_forest(x[kept], action[kept], probabilities[kept], y[kept]).effects(x)
    assert effects[x[:, 1] > 0.2].mean(0) == pytest.approx([1, 0], abs=0.1)
    assert effects[x[:, 1] < -0.2].mean(0) == pytest.approx([0, 0], abs=0.1)


def test_where_everybody_was_contacted_it_still_finds_how_the_contacts_differ():
    x, action, probabilities, y = confounded_log(lambda x: x[:, 1] > 0)
    kept = action > 0
    probabilities[:, 0] = 0
    effects = fit_forest(x[kept], action[kept], probabilities[kept], y[kept]).effects(x)
    lead = effects[:, 0] - effects[:, 1]
    assert (lead[x[:, 1] > 0.2].mean(), lead[x[:, 1] < -0.2].mean()) == pytest.approx((1, 0), abs=0.1)
