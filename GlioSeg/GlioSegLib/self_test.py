"""The module's self-test: a generated patient, through the real worker and the bundled model."""

from typing import Any

from GlioSegLib.logic import GlioSegLogic
from oncoslice.imaging.geometry import is_same_grid
from oncoslice.scene.segmentations import read_segmentation_node
from oncoslice.scene.volumes import read_volume_node


def check_synthetic_patient(test: Any) -> None:
    """Run the checks with the `ScriptedLoadableModuleTest` `test`. Existing nodes remain in the scene."""
    logic = GlioSegLogic()
    test.delayDisplay("Generating a synthetic patient")
    inputs = logic.loadSample()
    test.delayDisplay("Segmenting")
    result = logic.run(**inputs)

    test.assertTrue(
        is_same_grid(read_segmentation_node(result.segmentation), read_volume_node(inputs["t1ce"]))
    )
    test.assertIs(result.measurements["residual_tumor"], True)
    test.assertTrue(0 < result.measurements["extent_of_resection_percent"] < 100)
    test.assertGreater(result.table.GetNumberOfRows(), 0)
    test.assertTrue(result.segmentation.GetAttribute("OncoSlice.ValidatedOn"))
    test.delayDisplay(f"Passed. {result.finding}")
