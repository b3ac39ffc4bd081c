"""CrossModaUDA: domain adaptation. Slicer runs this file at startup, so its imports are deferred."""

import importlib
import sys
from pathlib import Path
from typing import Any

import slicer
from slicer.i18n import tr as _
from slicer.ScriptedLoadableModule import ScriptedLoadableModule, ScriptedLoadableModuleTest

CHECKOUT = Path(__file__).resolve().parents[1]
if (CHECKOUT / "oncoslice").is_dir() and str(CHECKOUT) not in sys.path:
    sys.path.insert(0, str(CHECKOUT))


class CrossModaUDA(ScriptedLoadableModule):
    """The module's metadata."""

    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = "CrossModaUDA"
        parent.categories = ["OncoSlice"]
        parent.contributors = ["OncoSlice contributors"]
        parent.helpText = _(
            "Trains a model for a modality that you have no labels for, from other patients' labeled scans "
            "of another modality. Its accuracy is unknown until you check it. "
            "For research only; not a medical device."
        )
        parent.acknowledgementText = _("SDC-UDA is the method of Shin et al. 2023 (arXiv:2305.11012).")
        slicer.app.connect("startupCompleted()", self.onStartupCompleted)

    def onStartupCompleted(self) -> None:
        """Register the sample and the remeasurement of edited results."""
        importlib.import_module("oncoslice.panels.startup").register_module(
            self, "adaptation", "Synthetic FLAIR and T2"
        )


class CrossModaUDATest(ScriptedLoadableModuleTest):
    """The self-test."""

    def test_synthetic_study(self) -> None:
        """Run the module on generated data."""
        importlib.import_module("CrossModaUDALib.self_test").check_synthetic_study(self)


def CrossModaUDAWidget(parent: Any = None) -> Any:
    """Create the panel. Slicer looks up this name at startup, so a function defers the import."""
    return importlib.import_module("CrossModaUDALib.widget").CrossModaUDAWidget(parent)


def __getattr__(name: str) -> Any:
    if name == "CrossModaUDALogic":
        return importlib.import_module("CrossModaUDALib.logic").CrossModaUDALogic
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
