"""The `compare-networks` task."""

from dataclasses import dataclass, replace
from typing import Any

from oncoslice.core.errors import InputError
from oncoslice.core.task_spec import TaskSpec
from oncoslice.parameters import declare_group, declare_parameter
from oncoslice.results import Request
from oncoslice.training.constants import NETWORKS
from oncoslice.training.request import TrainRequest

COMPARED = ("unet", "unetr", "swinunetr")


@dataclass(frozen=True)
class NetworksRequest(Request):
    """Train each network into its own subdirectory of the output, and compare them."""

    runner = "oncoslice.headneck.network_comparison:run_network_comparison"

    training: TrainRequest = declare_group(TrainRequest)
    """The shared settings. `minutes` is for all networks together, and unset values are the paper's."""
    networks: tuple[str, ...] = declare_parameter(
        "choice",
        "Networks",
        "The networks to compare.",
        choices=NETWORKS,
        default=COMPARED,
        nargs="+",
        metavar="NAME",
    )
    epochs: int | None = declare_parameter(
        "integer", "Epochs", "The epochs for each network and fold. The paper has 2000."
    )

    def __post_init__(self) -> None:
        if len(set(self.networks)) < max(len(self.networks), 2):
            raise InputError("A comparison needs two or more different networks.")
        if self.epochs is not None and (self.epochs <= 0 or self.training.steps):
            raise InputError("Specify either a positive number of epochs or steps, not both.")


@dataclass(frozen=True)
class _IsotropicSpacing:
    spacing_mm: float | None = declare_parameter(
        "number", "Spacing", "The voxel spacing. By default, the paper's 1 mm.", name="spacing", metavar="MM"
    )


def _create_networks_request(
    training: TrainRequest, spacing_mm: float | None = None, **arguments: Any
) -> NetworksRequest:
    spacing = None if spacing_mm is None else (spacing_mm,) * 3
    return NetworksRequest(replace(training, spacing=spacing), **arguments)


COMPARE_NETWORKS = TaskSpec(
    "compare-networks",
    "Train a U-Net, UNETR and Swin UNETR on one PET/CT split, as Li et al. did, and compare them.",
    NetworksRequest,
    excluded=(
        *("inputs", "network", "fine_tune", "validate_on", "spacing", "augmentation"),
        *("name", "check", "quality", "orientation"),
    ),
    extra_options=_IsotropicSpacing,
    create_request=_create_networks_request,
)
