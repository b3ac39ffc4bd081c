"""ModelRunner: any OncoSlice, nnU-Net, MONAI or Raidionics segmentation model.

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


class ModelRunner(ScriptedLoadableModule):
    """The module's metadata."""

    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = "ModelRunner"
        parent.categories = ["OncoSlice"]
        parent.contributors = ["OncoSlice contributors"]
        parent.helpText = _(
            "Runs any installed segmentation model: OncoSlice's own, nnU-Net v2, MONAI bundles, Auto3DSeg "
            "and Raidionics. Choose a model and a scan for each of its inputs. For research only; not a "
            "medical device."
        )
        parent.acknowledgementText = _("Each model's card credits its authors and its data.")
        slicer.app.connect("startupCompleted()", self.onStartupCompleted)

    def onStartupCompleted(self) -> None:
        """Register the sample and the remeasurement of edited results."""
        importlib.import_module("oncoslice.panels.startup").register_module(
            self, "segment", "Synthetic MRI for any model"
        )


class ModelRunnerTest(ScriptedLoadableModuleTest):
    """The self-test."""

    def test_synthetic_patient(self) -> None:
        """Run the module on generated data."""
        importlib.import_module("ModelRunnerLib.self_test").check_synthetic_patient(self)


def ModelRunnerWidget(parent: Any = None) -> Any:
    """Create the panel. Slicer looks up this name at startup, so a function defers the import."""
    return importlib.import_module("ModelRunnerLib.widget").ModelRunnerWidget(parent)


def __getattr__(name: str) -> Any:
    if name == "ModelRunnerLogic":
        return importlib.import_module("ModelRunnerLib.logic").ModelRunnerLogic
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
