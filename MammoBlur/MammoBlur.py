"""MammoBlur: motion blur in mammograms. Slicer runs this file at startup, so its imports are deferred."""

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


class MammoBlur(ScriptedLoadableModule):
    """The module's metadata."""

    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = "MammoBlur"
        parent.categories = ["OncoSlice"]
        parent.contributors = ["OncoSlice contributors"]
        parent.helpText = _(
            "Finds motion blur in a mammogram, an exam or a folder, and maps it. The bundled model knows "
            "simulated motion and has seen no real blur; you can train one on your own contours. "
            "For research only; not a medical device."
        )
        parent.acknowledgementText = _(
            "The method builds on Nowakowska et al. 2024 (Eur Radiol Exp). Each model's card "
            "credits its data."
        )
        slicer.app.connect("startupCompleted()", self.onStartupCompleted)

    def onStartupCompleted(self) -> None:
        """Register the sample and the layouts."""
        importlib.import_module("MammoBlurLib.hanging").register_layouts()
        importlib.import_module("oncoslice.scene.application").register_sample(self, "Synthetic mammograms")


class MammoBlurTest(ScriptedLoadableModuleTest):
    """The self-test."""

    def test_synthetic_exam(self) -> None:
        """Run the module on generated data."""
        importlib.import_module("MammoBlurLib.self_test").check_synthetic_exam(self)


def MammoBlurWidget(parent: Any = None) -> Any:
    """Create the panel. Slicer looks up this name at startup, so a function defers the import."""
    return importlib.import_module("MammoBlurLib.widget").MammoBlurWidget(parent)


def __getattr__(name: str) -> Any:
    if name == "MammoBlurLogic":
        return importlib.import_module("MammoBlurLib.logic").MammoBlurLogic
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
