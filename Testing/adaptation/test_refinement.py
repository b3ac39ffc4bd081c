"""Hand-computed values. -p ln p is 0.230 at 0.1, 0.361 at 0.3, 0.329 at 0.55 and 0.095 at 0.9."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oncoslice.adaptation.cache import IGNORE_INDEX
from oncoslice.adaptation.pseudo_labels import (
    Guidance,
    PseudoLabeler,
    compute_uncertainty,
    count_large_components,
    refine_mask,
)

# The first five are the pseudo-label. Their mean is 100, so the range is 60 to 140.
PROBABILITY = np.array([0.9, 0.9, 0.55, 0.55, 0.55, 0.3, 0.3, 0.3, 0.3, 0.1])
INTENSITY = np.array([20.0, 160, 120, 150, 50, 60, 140, 59, 141, 100])


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("none", [1, 1, 1, 1, 1, 0, 0, 0, 0, 0]),
        ("sensitivity", [1, 1, 1, 1, 1, 1, 1, 0, 0, 0]),
        ("specificity", [1, 1, 1, 0, 0, 0, 0, 0, 0, 0]),
        ("both", [1, 1, 1, 0, 0, 1, 1, 0, 0, 0]),
    ],
)
def test_refine_mask_modes(mode, expected):
    assert refine_mask(PROBABILITY > 0.5, PROBABILITY, INTENSITY, mode).tolist() == expected


def test_uncertainty_threshold():
    uncertain = compute_uncertainty(np.array([0, 0.16, 0.17, 0.61, 0.62, 1])) > 0.3
    assert uncertain.tolist() == [False, False, True, True, False, False]


def test_intensity_range_comes_from_the_unrefined_label():
    """The mean is 100. Without the 200 it would be 50, and the 130 would not be added."""
    probability, intensity = np.array([0.9, 0.9, 0.55, 0.3]), np.array([50.0, 50, 200, 130])
    assert refine_mask(probability > 0.5, probability, intensity, "both").tolist() == [1, 1, 0, 1]


def test_empty_label_stays_empty():
    assert not refine_mask(np.zeros(3, bool), np.full(3, 0.3), np.ones(3), "both").any()


@given(st.integers(0, 1000), st.floats(0.01, 100))
def test_refinement_is_monotonic_and_scale_invariant(seed, unit):
    probability, intensity = np.random.default_rng(seed).random((2, 50))
    mask = probability > 0.5
    more, fewer, both = (
        refine_mask(mask, probability, intensity, mode) for mode in ("sensitivity", "specificity", "both")
    )
    assert (fewer <= mask).all() and (mask <= more).all()
    assert np.array_equal(both, fewer | (more & ~mask))
    assert np.array_equal(both, refine_mask(mask, probability, intensity * unit, "both"))


def get_labels(method, probabilities):
    probabilities = np.array(probabilities)[:, None, None]
    return method(probabilities, np.ones(probabilities.shape[1:]), Guidance()).ravel().tolist()


def test_each_class_has_its_mode_and_ties_go_to_the_more_probable():
    probabilities = [[0.9, 0.3, 0.25, 0.0], [0.0, 0.25, 0.3, 0.9]]
    for refinement, expected in {
        ("both", "both"): [1, 1, 2, 2],
        ("both", "specificity"): [1, 1, 1, 2],
        ("none", "none"): [1, 0, 0, 2],
    }.items():
        assert (
            get_labels(PseudoLabeler(True, list(refinement), [1, 1]).get_refined_labels, probabilities)
            == expected
        )


def test_inner_structure_overrides_outer():
    labeling = PseudoLabeler(False, ["none", "none"], [1, 1])
    assert get_labels(labeling.get_refined_labels, [[0.9, 0.99, 0.9, 0.1], [0.1, 0.7, 0.1, 0.1]]) == [
        1,
        2,
        1,
        0,
    ]


def test_most_confident_components_are_kept_and_ambiguous_neighbors_ignored():
    row = [[0.4, 0.95, 0.95, 0.1, 0, 0, 0.65, 0.65, 0.65]]
    labels = get_labels(PseudoLabeler(False, ["none"], [1]).get_training_labels, row)
    assert labels == [IGNORE_INDEX, 1, 1, 0, 0, 0, 0, 0, 0]
    assert get_labels(PseudoLabeler(False, ["none"], [2]).get_refined_labels, row) == [
        0,
        1,
        1,
        0,
        0,
        0,
        1,
        1,
        1,
    ]
    assert count_large_components(np.array([1] * 10 + [0, 1, 1, 0, 1], bool)) == 2
