"""The module's self-test: a generated patient, through the real worker and a bundled model."""

from typing import Any

from ModelRunnerLib.logic import SAMPLE_MODEL, ModelRunnerLogic
from oncoslice.imaging.geometry import is_same_grid
from oncoslice.scene.segmentations import read_segmentation_node
from oncoslice.scene.volumes import read_volume_node


def check_synthetic_patient(test: Any) -> None:
    """Run the checks with the `ScriptedLoadableModuleTest` `test`. Existing nodes remain in the scene."""
    logic = ModelRunnerLogic()
    test.delayDisplay("Generating a synthetic patient")
    inputs = logic.loadSample()
    test.delayDisplay("Segmenting")
    result = logic.run(inputs, SAMPLE_MODEL)

    labels, volumes = read_segmentation_node(result.segmentation), result.measurements["volumes_ml"]
    test.assertTrue(is_same_grid(labels, read_volume_node(inputs["t1ce"])))
    test.assertGreater(sum(volumes.values()), 1)
    test.assertEqual(result.table.GetNumberOfRows(), len(volumes))
    test.delayDisplay(f"Passed. {result.finding}")
