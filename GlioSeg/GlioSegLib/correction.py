"""GlioSeg's add and remove clicks."""

from functools import cache

from oncoslice.core.errors import InputError
from oncoslice.corrections.masks import Masks
from oncoslice.glioma.correction import GliomaCorrector, select_compartment
from oncoslice.glioma.request import GliomaRequest, Stage
from oncoslice.glioma.study import SEQUENCES
from oncoslice.jobs.call import Call
from oncoslice.jobs.run import Steps
from oncoslice.panels.correction_logic import CorrectionLogic, CorrectionTarget
from oncoslice.panels.worker import run_task_steps
from oncoslice.scene.application import get_scene, observe
from oncoslice.scene.application import tr as _
from oncoslice.scene.volume_cache import compute_volume_state


class GliomaCorrectionLogic(CorrectionLogic):
    """Corrects a compartment on scans that are registered once, and cached until one of them changes."""

    def select_structure(self, target: CorrectionTarget, masks: Masks, segment: str | None) -> str:
        """Return the key of the compartment that `segment` names."""
        stage: Stage = target.result.first["measurements"]["stage"] if target.result else "postop"
        return select_compartment(segment, masks.keys(), stage)

    def build_corrector_steps(self, target: CorrectionTarget, structure: str) -> Steps[GliomaCorrector]:
        """Register the scans of `target` in the worker, unless they are cached."""
        scans = {name: target.inputs[name] for name in SEQUENCES if name in target.inputs}
        if "t1ce" not in scans:
            raise InputError(_("This needs the result's T1ce volume, which is not in the scene."))
        key, correctors = repr({name: compute_volume_state(n) for name, n in scans.items()}), _get_cache()
        if key not in correctors:
            correctors.clear()
            call = Call(
                "oncoslice.glioma.correction:prepare_corrector", (GliomaRequest(**scans),), "Aligning"
            )
            correctors[key] = yield from run_task_steps(call)
        return correctors[key].select_inputs(structure)


@cache
def _get_cache() -> dict[str, GliomaCorrector]:
    correctors: dict[str, GliomaCorrector] = {}
    observe(get_scene(), get_scene().EndCloseEvent, correctors.clear)
    return correctors
