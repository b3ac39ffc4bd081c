"""The module's self-test: a generated patient, through the real worker and the bundled model."""

from typing import Any

import numpy as np

from HeadNeckSegLib.logic import HeadNeckSegLogic
from oncoslice.headneck.synthetic import NODE, PRIMARY
from oncoslice.imaging.geometry import convert_lps_ras


def check_synthetic_patient(test: Any) -> None:
    """Run the checks with the `ScriptedLoadableModuleTest` `test`. Existing nodes remain in the scene."""
    logic = HeadNeckSegLogic()
    test.delayDisplay("Generating a synthetic patient")
    inputs = logic.loadSample()
    test.delayDisplay("Outlining two lesions")
    result = logic.run(**inputs, point=convert_lps_ras(PRIMARY.center))
    logic.addLesion(result, convert_lps_ras(NODE.center).tolist())

    test.assertEqual([warning for warning in result.warnings if warning.severity != "info"], [])
    test.assertEqual(result.table.GetNumberOfRows(), 3)
    for measured, part in zip(result.measurements["lesions"], (PRIMARY, NODE), strict=True):
        test.assertAlmostEqual(
            measured["volume_ml"] / (4e-3 / 3 * np.pi * np.prod(part.radii)), 1, delta=0.35
        )
        test.assertAlmostEqual(measured["suv_max"] / part.suv, 1, delta=0.2)
    test.assertTrue(result.segmentation.GetAttribute("OncoSlice.ValidatedOn"))
    test.delayDisplay(f"Passed. {result.finding}")
