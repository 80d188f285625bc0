import numpy as np
import pytest
from scipy import stats

from masa import intervals


def coverage(estimate, truth, runs=2500):
    generator = np.random.default_rng(0)
    return np.mean([low <= truth <= high for _, low, high in (estimate(generator) for _ in range(runs))])


@pytest.mark.parametrize("size", [2, 5, 1000])
def test_the_interval_of_a_mean_is_students(size):
    values = np.random.default_rng(size).normal(3, 2, size)
    assert intervals.mean(values) == pytest.approx((values.mean(), *stats.ttest_1samp(values, 0).confidence_interval()))


def test_one_value_has_no_interval():
    value, *ends = intervals.mean(np.array([2.0]))
    assert value == 2 and np.isnan(ends).all() and np.isnan(intervals.ratio(np.ones(1), np.ones(1))).all()


@pytest.mark.parametrize(("k", "n"), [(0, 1), (1, 1), (0, 50), (3, 50), (900, 1000), (1000, 1000)])
def test_the_interval_of_a_rate_is_the_exact_binomial_one(k, n):
    expected = (k / n, *stats.binomtest(k, n).proportion_ci(method="exact"))
    assert intervals.rate((np.arange(n) < k).astype(float)) == pytest.approx(expected)


def test_means_and_rates_cover_the_truth():
    assert coverage(lambda generator: intervals.mean(generator.normal(1, 3, 8)), 1) == pytest.approx(0.95, abs=0.015)
    assert coverage(lambda generator: intervals.rate(generator.random(40) < 0.93), 0.93) >= 0.95


@pytest.mark.parametrize("shared", [-2, 0, 2])
def test_a_ratio_of_paired_means_covers_the_truth(shared):
    def estimate(generator):
        own, common = generator.normal(size=(2, 15))
        return intervals.ratio(-2 + own + shared * common, 4 + 2 * common)

    assert coverage(estimate, -0.5) == pytest.approx(0.95, abs=0.017)


def test_a_ratio_is_exact_where_the_pairs_agree_and_unknown_where_the_denominator_may_be_zero():
    gains = np.array([5.0, 6, 7, 9])
    assert intervals.ratio(-0.3 * gains, gains) == pytest.approx((-0.3, -0.3, -0.3))
    assert np.isnan(intervals.ratio(gains, gains - 6)).all()


def test_the_tail_is_the_mean_of_the_largest_share_rounded_up():
    assert intervals.tail(np.arange(100.0)) == 97
    assert intervals.tail(np.arange(21.0)) == 19.5
    assert intervals.tail(np.arange(100.0), 0.07) == 96
    assert intervals.tail(np.array([4.0])) == 4


def test_an_unpaired_difference_is_welchs():
    first, second = np.random.default_rng(0).normal([[1], [0]], [[1], [3]], (2, 12))
    expected = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert intervals.difference(first, second, paired=False)[1:] == pytest.approx(tuple(expected))
    assert intervals.difference(first, first, paired=True) == (0, 0, 0)


def test_an_unpaired_srr_covers_the_truth_95_times_in_100():
    runs = np.random.default_rng(0).normal([[-60], [-20], [-100]], [[20], [10], [30]], (1000, 3, 30))
    found = [intervals.lost_share(*each, paired=False) for each in runs]
    assert 0.93 < np.mean([each.low <= -0.5 <= each.high for each in found]) < 0.975


def test_the_interval_of_a_share_stays_between_0_and_1_and_that_of_another_measure_is_left():
    # Student's interval is 0.9 +- 12.706 * 0.1.
    assert intervals.statistic(np.array([0.8, 1.0])) == pytest.approx((0.9, 0, 1))
    assert intervals.statistic(np.array([1.8, 2.0])) == pytest.approx((1.9, 0.6294, 3.1706), abs=1e-4)
    assert np.isnan(intervals.statistic(np.array([0.5]))[1:]).all()
