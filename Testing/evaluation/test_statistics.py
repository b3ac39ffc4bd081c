import importlib

import numpy as np
import pytest
from scipy import stats

from oncoslice.evaluation.detection import has_residual, score_detection
from oncoslice.evaluation.statistics import (
    Estimate,
    adjust_holm,
    estimate_across_folds,
    estimate_mean,
    run_mann_whitney_test,
    run_tukey_test,
    run_wilcoxon_test,
)


def make_samples(u, size):
    """Return two samples without ties whose Mann-Whitney statistic is `u`."""
    win_counts = [u // size + (index < u % size) for index in range(size)]
    return [win_count - 0.5 + index / 1000 for index, win_count in enumerate(win_counts)], list(range(size))


@pytest.mark.parametrize(
    ("u", "size", "p"),
    [(877, 51, "0.0023"), (49, 10, "0.485"), (27, 10, "0.044"), (21, 8, "0.135"), (18, 8, "0.078")],
)
def test_u_gives_the_one_sided_p_of_tables_s5_s8_and_s9(u, size, p):
    first, second = make_samples(u, size)
    for test in run_mann_whitney_test(first, second), run_mann_whitney_test(second, first):
        assert test.statistic == u
        assert f"{test.p_one_sided:.{len(p) - 2}f}" == p
    assert test.p_one_sided == pytest.approx(
        stats.mannwhitneyu(first, second, alternative="less", method="asymptotic").pvalue
    )


@pytest.mark.parametrize("sizes", [(51, 51, 51), (7, 12, 9)])
def test_tukey_agrees_with_statsmodels(sizes):
    peer = importlib.import_module("statsmodels.stats.multicomp")
    rng = np.random.default_rng(1)
    groups = {
        name: rng.beta(2 + 2 * i, 3, size) for i, (name, size) in enumerate(zip("ABC", sizes, strict=True))
    }
    expected = peer.pairwise_tukeyhsd(np.concatenate(list(groups.values())), np.repeat(list(groups), sizes))
    actual = [(row.difference, row.low, row.high, row.p_adjusted) for row in run_tukey_test(groups)]
    assert np.allclose(
        actual, np.column_stack([expected.meandiffs, expected.confint, expected.pvalues]), atol=1e-6
    )


def test_holm_agrees_with_statsmodels():
    peer = importlib.import_module("statsmodels.stats.multitest")
    p_values = [0.04, 0.001, 0.6, 0.03, 0.012]
    assert np.allclose(adjust_holm(p_values), peer.multipletests(p_values, method="holm")[1])


def test_identical_scores_are_not_significant():
    same = [1.0] * 5
    assert run_mann_whitney_test(same, same).p_two_sided == run_wilcoxon_test(same, same).p_two_sided == 1
    assert run_tukey_test({"A": same, "B": same})[0].p_adjusted is None


def test_bca_agrees_with_scipy_on_skewed_values_in_any_order():
    values = np.random.default_rng(2).lognormal(size=40)
    expected = stats.bootstrap((values,), np.mean, n_resamples=30_000, random_state=0).confidence_interval
    actual = estimate_mean(values)
    assert (actual.low, actual.high) == pytest.approx(tuple(expected), rel=0.02)
    assert estimate_mean(values[::-1]).low == pytest.approx(actual.low)


def test_interval_across_folds():
    result = estimate_across_folds(0.75, [0.7, 0.8, None, 0.7, 0.8])
    assert (result.value - result.low, result.high - result.value) == pytest.approx(
        (0.05658, 0.05658), abs=1e-5
    )
    assert estimate_across_folds(0.75, [0.7]) == Estimate(0.75)


def test_volume_at_threshold_is_negative():
    assert not has_residual(175 * 0.001)
    assert has_residual(176 * 0.001)


def test_dsc_p_counts_misses_and_dsc_tp_does_not():
    result = score_detection([1, 1, 1, 0.1, 0], [1, 1, 0.1, 1, 0], [0.8, 0.6, 0.1, 0.2, 1.0])
    assert (result.dsc_p.value, result.dsc_tp.value) == pytest.approx((0.5, 0.7))
    assert (result.recall.value, result.specificity.value) == pytest.approx((2 / 3, 1 / 2))


def test_balanced_accuracy_is_undefined_without_negatives():
    assert score_detection([1, 2], [1, 0], [0.5, 0]).balanced_accuracy == Estimate(None)
