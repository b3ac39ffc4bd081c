"""The module's self-test: a generated exam, through the real worker and the bundled model."""

from typing import Any

import SimpleITK as sitk

from MammoBlurLib.logic import MammoBlurLogic
from oncoslice.scene.segmentations import read_segmentation_node


def check_synthetic_exam(test: Any) -> None:
    """Run the checks with the `ScriptedLoadableModuleTest` `test`."""
    logic = MammoBlurLogic()
    test.delayDisplay("Generating a synthetic exam")
    volumes = logic.loadSample()
    test.delayDisplay("Looking for blur")
    result = logic.run(volumes)

    for volume, is_blurred in zip(volumes, (False, False, True, True), strict=True):
        regions = read_segmentation_node(result.regions(volume.GetName()))
        test.assertIs(result.rows[volume.GetName()]["blurred"], is_blurred)
        test.assertEqual(sitk.GetArrayViewFromImage(regions).any(), is_blurred)
    test.assertEqual(result.tables["blur"].GetNumberOfRows(), len(volumes))
    test.assertEqual(logic.explain(result, volumes[-1].GetName())["spectrum"].GetNumberOfPlotSeriesNodes(), 3)
    test.delayDisplay(f"Passed. {result.finding}")
