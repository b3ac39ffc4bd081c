"""GlioSeg: glioma compartments, residual tumor and extent of resection.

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


class GlioSeg(ScriptedLoadableModule):
    """The module's metadata."""

    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = "GlioSeg"
        parent.categories = ["OncoSlice"]
        parent.contributors = ["OncoSlice contributors"]
        parent.helpText = _(
            "Segments a glioma on MRI before or after surgery, and reports volumes, residual tumor and the "
            "extent of resection. Give the scans as they came from the scanner: only the contrast-enhanced "
            "T1 is required. For research only; not a medical device."
        )
        parent.acknowledgementText = _(
            "The method follows Helland et al. 2023 (arXiv:2304.08881). Each model's card credits its data."
        )
        slicer.app.connect("startupCompleted()", self.onStartupCompleted)

    def onStartupCompleted(self) -> None:
        """Register the sample and the remeasurement of edited results."""
        importlib.import_module("oncoslice.panels.startup").register_module(
            self, "glioma", "Synthetic glioma MRI"
        )


class GlioSegTest(ScriptedLoadableModuleTest):
    """The self-test."""

    def test_synthetic_patient(self) -> None:
        """Run the module on generated data."""
        importlib.import_module("GlioSegLib.self_test").check_synthetic_patient(self)


def GlioSegWidget(parent: Any = None) -> Any:
    """Create the panel. Slicer looks up this name at startup, so a function defers the import."""
    return importlib.import_module("GlioSegLib.widget").GlioSegWidget(parent)


def __getattr__(name: str) -> Any:
    if name == "GlioSegLogic":
        return importlib.import_module("GlioSegLib.logic").GlioSegLogic
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
