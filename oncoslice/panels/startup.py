"""Registration of a module when Slicer has started. Imports neither its logic nor SimpleITK."""

import sys
from typing import Any

from oncoslice.panels.timers import watch_edits
from oncoslice.scene.application import register_sample


def register_module(module: Any, task: str, sample_title: str) -> None:
    """Offer a module's sample, and remeasure its edited results even if its panel is never opened.

    Args:
        module: The `ScriptedLoadableModule`.
        task: The name of its task.
        sample_title: The caption of its button in Sample Data.
    """
    name = module.moduleName
    watch_edits(task, lambda node: getattr(sys.modules[name], f"{name}Logic").remeasure_steps(node))
    register_sample(module, sample_title)
