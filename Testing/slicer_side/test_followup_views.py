"""The link between the views of two time points."""

import numpy as np
import pytest
import slicer

from oncoslice.scene import time_points


def test_views_follow_each_other_through_the_transform_until_closed():
    current, prior = slicer.vtkMRMLSliceNode(), slicer.vtkMRMLSliceNode()
    to_prior = np.eye(4)
    to_prior[2, 3] = 7
    time_points._link_views(current, prior, to_prior)
    current.SetSliceOffset(10)
    assert prior.GetSliceOffset() == pytest.approx(17)
    prior.SetSliceOffset(0)  # Without an interaction, the current view leads.
    assert (current.GetSliceOffset(), prior.GetSliceOffset()) == pytest.approx((10, 17))
    prior.SetInteractionFlags(prior.SliceToRASFlag)
    prior.SetSliceOffset(30)
    assert current.GetSliceOffset() == pytest.approx(23)
    time_points.close_time_points()
    current.SetSliceOffset(0)
    assert prior.GetSliceOffset() == pytest.approx(30)
