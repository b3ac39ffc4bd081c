"""The inference settings of a MONAI model, which a card stores as its `preprocessing.options`."""

from dataclasses import dataclass
from typing import Literal

TransformKind = Literal[
    "crop", "spacing", "zscore", "nonzero_zscore", "minmax", "linear", "clip", "sigmoid", "tanh", "pet"
]
VALUE_COUNTS = {"crop": 1, "spacing": 4, "minmax": 2, "linear": 2, "clip": 2}


@dataclass(frozen=True)
class Transform:
    """One preprocessing step. Its `values` are in parentheses below.

    - `crop` (margin in voxels): to the bounding box of the positive voxels.
    - `spacing` (x, y, z in mm, relative tolerance): linear resampling of the axes outside the tolerance.
    - `zscore`; `nonzero_zscore`, which uses and changes only non-zero voxels.
    - `minmax` (low, high): the range of the voxels becomes this range.
    - `linear` (scale, offset); `clip` (low, high).
    - `sigmoid`; `tanh`, which is 3 tanh(x / 3); `pet`, which is sigmoid((x - minimum) / deviation).
    """

    kind: TransformKind
    values: tuple[float, ...] = ()
    channel: int | None = None
    """The channel that the step reads. With `None`, it pools the voxels of all channels."""

    def __post_init__(self) -> None:
        if len(self.values) != (count := VALUE_COUNTS.get(self.kind, 0)):
            raise ValueError(f"the transform {self.kind} takes {count} values, not {len(self.values)}")
        if self.kind == "spacing" and min(self.values[:3]) <= 0:
            raise ValueError(f"the spacing {self.values[:3]} is not positive")


@dataclass(frozen=True)
class MonaiSettings:
    """The preprocessing, blending and postprocessing of a MONAI model."""

    transforms: tuple[Transform, ...]
    gaussian: bool = False
    """Whether overlapping tiles are weighted by a Gaussian instead of equally."""
    interpolated: Literal["logits", "probabilities", "labels"] = "probabilities"
    """What is resampled to the scan's grid: labels by nearest neighbor, and the others linearly."""
    output_order: tuple[int, ...] = ()
    """The network's channel for each of the card's outputs. Empty if they are in the same order."""

    def __post_init__(self) -> None:
        geometric = [step.kind for step in self.transforms if step.kind in ("crop", "spacing")]
        if geometric not in ([], ["crop"], ["spacing"], ["crop", "spacing"]):
            raise ValueError(f"its sequence of transforms ({', '.join(geometric)}) is not supported")
        if sorted(self.output_order) != list(range(len(self.output_order))):
            raise ValueError(f"output_order {self.output_order} is not a permutation")
