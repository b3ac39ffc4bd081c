"""The validation simulator, on a generated patient with a ring-enhancing tumor."""

import numpy as np
import pytest
from benchmarks import resection_simulator as simulator
from scipy import ndimage


@pytest.mark.parametrize("kind", ["complete", *simulator.RESIDUAL_KINDS])
def test_resection_has_planned_residual_and_nonenhancing_clot_and_is_deterministic(kind):
    radius = np.linalg.norm(np.indices((56, 56, 56)) - 28, axis=0)
    labels = np.select([radius < 9, radius < 14, radius < 18], [1, 3, 2]).astype(np.uint8)
    brain = (radius < 27).astype(np.float32)
    images = {"t1": brain, "t1ce": brain + (labels == 3), "flair": brain + (labels == 2)}
    target_ml = 0 if kind == "complete" else 0.8
    plan = simulator.ResectionPlan(kind, target_ml, clot=True, air=True, collapsed=True, tract=True)

    (output, truth), (repeated_output, repeated_truth) = (
        simulator.simulate_resection(images, labels, plan, np.random.default_rng(1)) for _ in range(2)
    )

    assert np.count_nonzero(truth == 3) == target_ml * 1000
    subtraction = output["t1ce"] - output["t1"]
    clot = ndimage.binary_erosion(truth == 4) & (output["t1"] > 1.1)
    assert clot.sum() > 50
    assert abs(subtraction[clot].mean()) < 0.02
    # Partial volume extends the enhancement to the voxels adjacent to the residual.
    assert subtraction[~ndimage.binary_dilation(truth == 3, iterations=2)].max() < 0.3
    assert kind == "complete" or np.median(subtraction[truth == 3]) > 0.5
    assert np.array_equal(truth, repeated_truth)
    assert all(np.array_equal(output[name], repeated_output[name]) for name in images)
