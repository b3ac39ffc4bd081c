import numpy as np
import pytest

from oncoslice.imaging.connected_components import remove_small_components


@pytest.mark.parametrize(("min_voxels", "expected_count"), [(0, 4), (1.5, 3), (3, 3), (4, 0)])
def test_small_components_are_removed_with_26_connectivity(min_voxels, expected_count):
    mask = np.zeros((5, 5, 5), bool)
    mask[range(3), range(3), range(3)] = mask[4, 4, 0] = True
    assert remove_small_components(mask, min_voxels).sum() == expected_count
    assert mask.sum() == 4
