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


def calibrated(inputs, is_asked, is_other):
    stand_ins = inputs[~is_asked], is_other[~is_asked]
    counts = calibration.discount_test_triples(inputs, is_asked | is_other, stand_ins)
    return calibration.fit_calibration(inputs, is_asked | is_other, counts), counts


def test_right_answers_that_pass_for_wrong_are_made_up_for():
    """A fifth are asked about, a fifth are other validation triples, and a fifth test triples."""
    kinds = np.arange(5000) % 5
    [odds], counts = calibrated(np.ones((5000, 1)), kinds == 0, kinds == 1)
    [shown] = calibration.reliability(np.full(5000, 0.5), kinds < 2, counts)
    assert (odds, shown["right"]) == pytest.approx((0, 0.5), abs=0.01)


def test_a_group_that_is_nearly_all_right_does_not_spoil_the_others():
    """In the second group, more are other validation triples than could be test triples."""
    kinds = np.arange(5000) % 5
    is_dense = np.arange(5000) >= 4500
    inputs = np.stack([np.ones(5000), is_dense], axis=1)
    is_other = np.where(is_dense, kinds > 1, kinds == 1)
    weights, _ = calibrated(inputs, kinds == 0, is_other)
    assert weights[0] == pytest.approx(0, abs=0.05)
    assert 3 < weights[1] < 6
