"""HeadNeckSeg: lesions on PET/CT and their metabolic measures.

Slicer runs this file at every start, so the panel, the logic and SimpleITK load only when first used.
"""

import importlib
import sys
from pathlib import Path
from typing import Any

import slicer
from slicer.i18n import tr as _
from slicer.ScriptedLoadableModule import ScriptedLoadableModule, ScriptedLoadableModuleTest

CHECKOUT = Path(__file__).resolve().parents[1]
if (CHECKOUT / "oncoslice").is_dir() and str(CHECKOUT) not in sys.path:
    sys.path.insert(0, str(CHECKOUT))  # Once installed, the package lies beside this file.


class HeadNeckSeg(ScriptedLoadableModule):
    """The module's metadata."""

    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = "HeadNeckSeg"
        parent.categories = ["OncoSlice"]
        parent.contributors = ["OncoSlice contributors"]
        parent.helpText = _(
            "Outlines lesions on PET/CT from a click, or with an installed model, and reports SUV, MTV and "
            "TLG. A PET from DICOM is converted to SUV. The bundled model was trained on sarcomas, so check "
            "its outlines. For research only; not a medical device."
        )
        parent.acknowledgementText = _(
            "The network comparison follows Li et al. 2022. Each model's card credits its data."
        )
        slicer.app.connect("startupCompleted()", self.onStartupCompleted)

    def onStartupCompleted(self) -> None:
        """Register the sample and the remeasurement of edited results."""
        importlib.import_module("oncoslice.panels.startup").register_module(
            self, "headneck", "Synthetic PET/CT"
        )


class HeadNeckSegTest(ScriptedLoadableModuleTest):
    """The self-test."""

    def test_synthetic_patient(self) -> None:
        """Run the module on generated data."""
        importlib.import_module("HeadNeckSegLib.self_test").check_synthetic_patient(self)


def HeadNeckSegWidget(parent: Any = None) -> Any:
    """Create the panel. Slicer looks up this name at startup, so a function defers the import."""
    return importlib.import_module("HeadNeckSegLib.widget").HeadNeckSegWidget(parent)


def __getattr__(name: str) -> Any:
    if name == "HeadNeckSegLogic":
        return importlib.import_module("HeadNeckSegLib.logic").HeadNeckSegLogic
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
