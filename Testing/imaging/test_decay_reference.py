"""PET series whose SeriesTime is not the time of decay correction."""

import numpy as np
import pytest
from headneck.pet_files import SUV, write_pet

from imaging.shapes import to_array
from oncoslice.core.errors import InputError
from oncoslice.imaging.io.read import read_image

LATE_FRAME = {"SeriesTime": "113000", "AcquisitionTime": "111000", "FrameReferenceTime": 600_000}


@pytest.mark.parametrize(
    ("keyword", "value"),
    [("ActualFrameDuration", None), ("ActualFrameDuration", 0), ("FrameReferenceTime", None)],
)
def test_unknown_decay_reference_is_rejected(tmp_path, keyword, value):
    with pytest.raises(InputError, match=f"{keyword} .* is missing"):
        read_image(write_pet(tmp_path, **LATE_FRAME | {keyword: value}), "PET", [])


@pytest.mark.parametrize("tags", [LATE_FRAME | {"Manufacturer": "GE MEDICAL SYSTEMS"}, {}])
def test_frame_duration_is_not_required_when_the_reference_is_known(tmp_path, tags):
    image = read_image(write_pet(tmp_path, ActualFrameDuration=None, **tags), "PET", [])
    assert np.allclose(to_array(image), SUV, rtol=2e-3, atol=2e-3)
