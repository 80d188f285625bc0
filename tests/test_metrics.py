import math

import pytest

from masa.metrics import Returns, cr, r, rsrr, srr, tpr, trr

BASELINE = Returns(untrained=-100, clean=-20, attacked=-60)
MODEL = Returns(untrained=-110, clean=-10, attacked=-30)


def test_each_metric_is_what_its_definition_gives_by_hand():
    assert (r(BASELINE), srr(BASELINE), r(MODEL), srr(MODEL)) == (80, -0.5, 100, -0.2)
    assert [metric(MODEL, BASELINE) for metric in (rsrr, tpr, trr)] == pytest.approx([0.3, 10 / 80, 30 / 80])
    assert cr(MODEL, BASELINE) == 0.25
    assert cr(MODEL, BASELINE, (0.2, 0.3, 0.5)) == pytest.approx(0.025 + 0.1125 + 0.15)


def test_a_model_against_itself_scores_zero_and_an_attack_that_helps_scores_above():
    assert [metric(MODEL, MODEL) for metric in (rsrr, tpr, trr, cr)] == [0] * 4
    assert srr(Returns(0, 10, 12)) == 0.2


@pytest.mark.parametrize("unlearned", [Returns(5, 5, 1), Returns(5, 3, 1), Returns(math.nan, 3, 1)])
def test_nothing_is_divided_by_a_gain_that_training_did_not_make(unlearned):
    assert math.isnan(srr(unlearned)) and all(math.isnan(metric(MODEL, unlearned)) for metric in (rsrr, tpr, trr, cr))
    assert cr(unlearned, BASELINE, (0, 1, 0)) == 61 / 80 and math.isnan(cr(unlearned, BASELINE, (0, 0, 1)))


@pytest.mark.parametrize("weights", [(0.5, 0.5), (0.5, 0.5, 0.5), (1.5, -0.5, 0), (math.nan, 0.5, 0.5)])
def test_bad_weights_are_refused(weights):
    with pytest.raises(ValueError, match="weight"):
        cr(MODEL, BASELINE, weights)
