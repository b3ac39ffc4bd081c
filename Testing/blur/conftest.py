import numpy as np
import pytest
import SimpleITK as sitk

from oncoslice.blur.assessment import assess_mammogram
from oncoslice.blur.classifier import BlurClassifier
from oncoslice.blur.mammogram import Mammogram
from oncoslice.blur.request import BUNDLED_MODEL
from oncoslice.blur.synthetic import generate_mammogram
from oncoslice.models.store import open_model


@pytest.fixture(scope="session")
def sharp():
    return generate_mammogram(10)


@pytest.fixture(scope="session")
def moved():
    """The lower 40% of it moved by 0.7 mm, 30 degrees up from the horizontal."""
    return generate_mammogram(11, motion_mm=0.7, degrees=30, moved_fraction=0.4)


@pytest.fixture(scope="session")
def assess():
    """The bundled model's assessment of an array."""
    model = open_model(BUNDLED_MODEL)
    classifier = BlurClassifier.load(model)

    def run(pixels, spacing=(0.1, 0.1)):
        mammogram = Mammogram(sitk.GetImageFromArray(np.ascontiguousarray(pixels)[None]), spacing)
        return assess_mammogram(mammogram, classifier, model.card.outputs.thresholds[0], [])

    return run
