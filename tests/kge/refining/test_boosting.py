import numpy as np
import pytest

from kgeflow.refining import boosting, calibration


@pytest.mark.slow
def test_the_arrays_score_as_lightgbm_does_in_any_batch():
    generator = np.random.default_rng(0)
    rows = generator.normal(size=(3000, 5)).round(2).astype(np.float32)
    labels = rows[:, 0] * rows[:, 1] + (rows[:, 2] > 0)
    lightgbm = boosting.import_lightgbm()
    booster = lightgbm.train(
        boosting.PARAMETERS | {"feature_fraction": 1}, lightgbm.Dataset(rows, labels), 30
    )
    trees = boosting.to_arrays(
        [tree["tree_structure"] for tree in booster.dump_model()["tree_info"]]
    )
    found = trees.predict(np.ascontiguousarray(rows.T))
    np.testing.assert_allclose(found, booster.predict(rows), atol=1e-5)
    assert trees.predict(np.ascontiguousarray(rows[:7].T)).tolist() == found[:7].tolist()


def test_calibration_finds_the_weights_that_made_the_outcomes():
    generator = np.random.default_rng(0)
    inputs = np.stack([generator.normal(0, 3, 20_000), np.ones(20_000)], axis=1)
    chances = 1 / (1 + np.exp(-inputs @ [0.5, -1]))
    is_right = generator.random(20_000) < chances
    np.testing.assert_allclose(calibration.fit_calibration(inputs, is_right), [0.5, -1], atol=0.05)
    assert calibration.calibration_error(calibration.reliability(chances, is_right)) < 0.015
    assert calibration.calibration_error(calibration.reliability(chances**2, is_right)) > 0.1
    assert calibration.fit_calibration(inputs[:0], is_right[:0]).tolist() == [1, 0]


def test_right_answers_that_pass_for_wrong_are_made_up_for():
    """A fifth are asked about, a fifth are other validation triples, and a fifth test triples."""
    kinds = np.arange(5000) % 5
    inputs, is_right, is_counted = np.ones((5000, 1)), kinds < 2, kinds != 1
    [odds] = calibration.fit_calibration(inputs, is_right, is_counted)
    [shown] = calibration.reliability(np.full(5000, 0.5), is_right, is_counted)
    assert (abs(odds) < 0.01, shown["right"]) == (True, 0.5)
