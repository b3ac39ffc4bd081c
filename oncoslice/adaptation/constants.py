"""The methods and presets. The command line and the panel import this, so it imports no library."""

from dataclasses import dataclass

TASK = "adaptation"
DEFAULT_MINUTES = 25.0
CORRECTIONS, STAGES, PREVIEW, CURVES = "corrections", "stages", "preview.png", "curves.png"
"""Names in the model's directory."""
CLICKS = "clicks.json"
"""A name in `CORRECTIONS`."""

METHODS = {
    "contrast": "contrast randomization",
    "sdc": "SDC-UDA",
    "plain": "slice-by-slice translation",
    "none": "no adaptation",
}
REFINEMENTS = ("specificity", "sensitivity", "both", "none")
"""The first is the default: over several rounds, adding voxels makes the labels grow."""
SIZES = ("auto", "small", "full")


@dataclass(frozen=True)
class Preset:
    """One of the tasks of Shin et al. 2023, with its data set's label values."""

    title: str
    labels: dict[str, tuple[int, ...]]
    refinement: dict[str, str]
    patch: tuple[int, ...] | None = None


PRESETS = {
    "schwannoma": Preset(
        "Schwannoma and cochlea, ceT1 to T2",
        {"schwannoma": (1,), "cochlea": (2,)},
        {"schwannoma": "both", "cochlea": "both"},
        (40, 224, 224),
    ),
    "cardiac": Preset(
        "Cardiac structures, MR to CT",
        {"aorta": (820,), "left atrium": (420,), "left ventricle": (500,), "myocardium": (205,)},
        {"aorta": "both"},
    ),
}
