"""95% confidence intervals, bootstrapped over patients or normal across folds, and hypothesis tests."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import NormalDist

import numpy as np
import scipy  # Loads `scipy.stats`, which is slow to import, on first use.

RESAMPLE_COUNT = 10_000
MIN_INTERVAL_CASES = 10
"""A statistic that is based on fewer patients has no interval."""
SIGNIFICANCE_LEVEL = 0.05
NORMAL = NormalDist()
Z = NORMAL.inv_cdf(0.975)

Statistic = Callable[[np.ndarray], np.ndarray]
"""Computes a statistic from sums over patients, with the terms along the first axis. NaN if undefined."""
Patients = Sequence[str] | np.ndarray | None
"""The patient of each case. With `None`, each case is another patient."""


@dataclass(frozen=True)
class Estimate:
    """A statistic and its interval. Either is `None` if the cases do not determine it."""

    value: float | None
    low: float | None = None
    high: float | None = None

    def __str__(self) -> str:
        if self.value is None:
            return "undefined"
        return f"{self.value:.3f}" + ("" if self.low is None else f" [{self.low:.3f}, {self.high:.3f}]")


def compute_ratio(sums: np.ndarray) -> np.ndarray:
    """Return the first sum divided by the second.

    Args:
        sums: Numerators at index 0 and denominators at index 1.

    Returns:
        The ratios.
    """
    return sums[0] / sums[1]


def estimate_mean(values: Sequence[float] | np.ndarray, patients: Patients = None) -> Estimate:
    """Return the mean of `values` with its BCa interval.

    Args:
        values: The value of each case.
        patients: The patient of each case.

    Returns:
        The estimate.
    """
    return bootstrap_interval([values, np.ones(len(values))], compute_ratio, patients)


@np.errstate(invalid="ignore", divide="ignore")
def bootstrap_interval(
    terms: Sequence[Sequence[float] | np.ndarray] | np.ndarray,
    statistic: Statistic,
    patients: Patients = None,
) -> Estimate:
    """Estimate a statistic with its bias-corrected and accelerated (BCa) interval.

    Unlike `scipy.stats.bootstrap`, this discards resamples whose statistic is undefined, such as those
    without a positive patient, and does not depend on the order of the patients. It is also about 3 times as
    fast for a mean, and 15 times for binary outcomes.

    Args:
        terms: Alternating numerators and denominators, each with one value per case.
        statistic: Computes the statistic from the sums of `terms`.
        patients: The patient of each case. A patient's cases are resampled together.

    Returns:
        The estimate. It has no interval if a denominator is non-zero for fewer than `MIN_INTERVAL_CASES`
        patients, or if all resamples give the same value.
    """
    rows = np.array(terms, dtype=float).T
    if patients is not None:
        names, indices = np.unique(patients, return_inverse=True)
        rows = np.column_stack([np.bincount(indices, column, len(names)) for column in rows.T])
    total = rows.sum(axis=0)
    value = float(statistic(total))
    if not np.isfinite(value):
        return Estimate(None)
    if np.count_nonzero(rows[:, 1::2], axis=0).min() < MIN_INTERVAL_CASES:
        return Estimate(value)
    jackknife = statistic((total - rows).T)
    deviations = jackknife.mean() - jackknife
    if np.abs(deviations).max() < 1e-12:
        return Estimate(value)

    replicates = statistic(_resample_sums(rows).T)
    replicates = replicates[np.isfinite(replicates)]
    rank = np.mean(np.where(np.isclose(replicates, value, rtol=1e-9), 0.5, replicates < value))
    bias = NORMAL.inv_cdf(float(np.clip(rank, 1 / RESAMPLE_COUNT, 1 - 1 / RESAMPLE_COUNT)))
    acceleration = (deviations**3).sum() / (6 * (deviations**2).sum() ** 1.5)
    levels = [NORMAL.cdf(bias + (bias + z) / (1 - acceleration * (bias + z))) for z in (-Z, Z)]
    low, high = np.quantile(replicates, levels)
    return Estimate(value, float(low), float(high))


def _resample_sums(patients: np.ndarray) -> np.ndarray:
    """Return the sums of each resample. With few distinct rows, only their counts are drawn."""
    unique_rows, counts = np.unique(patients, axis=0, return_counts=True)
    size, rng, batch_size = len(patients), np.random.default_rng(0), 500
    if len(unique_rows) <= 8:
        return rng.multinomial(size, counts / size, RESAMPLE_COUNT) @ unique_rows
    columns = np.repeat(unique_rows, counts, axis=0).T
    batches = (rng.integers(size, size=(batch_size, size)) for _ in range(RESAMPLE_COUNT // batch_size))
    return np.concatenate([np.stack([column[b].sum(axis=1) for column in columns], axis=1) for b in batches])


def estimate_across_folds(pooled: float | None, fold_values: Sequence[float | None]) -> Estimate:
    """Estimate a normal interval from the variation between cross-validation folds.

    Args:
        pooled: The statistic over all cases.
        fold_values: The statistic in each fold, or `None` where it is undefined.

    Returns:
        `pooled`, plus and minus 1.96 standard errors if at least two folds differ.
    """
    values = [value for value in fold_values if value is not None]
    if pooled is None or len(values) < 2 or np.ptp(values) < 1e-12:
        return Estimate(pooled)
    margin = Z * float(np.std(values, ddof=1)) / len(values) ** 0.5
    return Estimate(pooled, pooled - margin, pooled + margin)


@dataclass(frozen=True)
class RankTest:
    """The result of a rank test."""

    statistic: float
    p_two_sided: float

    @property
    def p_one_sided(self) -> float:
        """The p-value in the direction of the observed difference, as Helland et al. report it."""
        return self.p_two_sided / 2


@dataclass(frozen=True)
class TukeyRow:
    """The result of Tukey's test for one pair of groups."""

    first: str
    second: str
    difference: float
    """The second's mean minus the first's."""
    low: float | None
    high: float | None
    p_adjusted: float | None


def run_mann_whitney_test(first: Sequence[float], second: Sequence[float]) -> RankTest:
    """Return the smaller U, by the normal approximation with corrections for ties and continuity.

    Args:
        first: One sample.
        second: The other, independent sample.

    Returns:
        The statistic and two-sided p-value.
    """
    pairs = len(first) * len(second)
    if np.ptp([*first, *second]) == 0:
        return RankTest(pairs / 2, 1.0)
    test = scipy.stats.mannwhitneyu(first, second, method="asymptotic")
    return RankTest(float(min(test.statistic, pairs - test.statistic)), float(test.pvalue))


def run_wilcoxon_test(first: Sequence[float], second: Sequence[float]) -> RankTest:
    """Return the signed-rank test of paired scores. Pairs with equal scores are excluded.

    Args:
        first: The first score of each pair.
        second: The second score of each pair.

    Returns:
        The statistic and two-sided p-value.
    """
    differences = np.round(np.subtract(second, first), 12)
    if not differences.any():
        return RankTest(0.0, 1.0)
    test = scipy.stats.wilcoxon(differences[differences != 0])
    return RankTest(float(test.statistic), float(test.pvalue))


def adjust_holm(p_values: Sequence[float]) -> list[float]:
    """Return the p-values adjusted by Holm's step-down method, which SciPy does not provide.

    Args:
        p_values: The unadjusted p-values.

    Returns:
        The adjusted values in input order.
    """
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)[np.argsort(order)].tolist()


def run_tukey_test(groups: Mapping[str, Sequence[float]]) -> list[TukeyRow]:
    """Run Tukey's range test, two-sided and adjusted for all pairs (Tukey-Kramer for unequal sizes).

    Args:
        groups: At least two values for each group name.

    Returns:
        A row for each pair. It has no interval or p-value if no group has any variance.
    """
    names, samples = list(groups), list(groups.values())
    pairs = list(combinations(range(len(names)), 2))
    rows = [(names[i], names[j], float(np.mean(samples[j]) - np.mean(samples[i]))) for i, j in pairs]
    if max(map(np.ptp, samples)) < 1e-12:
        return [TukeyRow(*row, None, None, None) for row in rows]
    test = scipy.stats.tukey_hsd(*samples)
    cells = np.dstack([*test.confidence_interval(1 - SIGNIFICANCE_LEVEL), test.pvalue])
    return [TukeyRow(*row, *cells[j, i].tolist()) for row, (i, j) in zip(rows, pairs, strict=True)]
