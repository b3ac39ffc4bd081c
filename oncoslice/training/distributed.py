"""The process group under `torchrun`. All processes train; rank zero also prepares, saves and reports."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
from torch import distributed

from oncoslice.core.errors import OncoSliceError, describe_error
from oncoslice.inference.device import choose_device


@dataclass(frozen=True)
class DistributedContext:
    """This process's device, and its rank among `size` processes."""

    device: torch.device
    rank: int = 0
    size: int = 1

    def run_on_rank_zero[T](self, function: Callable[[], T]) -> T:
        """Call `function` in rank zero while the other processes wait.

        Args:
            function: Returns a picklable value.

        Returns:
            That value, in every process.

        Raises:
            OncoSliceError: In every process of a group, if `function` failed.
        """
        if self.size == 1:
            return function()
        outcome: list[Any] = [None, None]
        try:
            outcome[0] = function() if self.rank == 0 else None
        except Exception as error:
            outcome[1] = describe_error(error)
        distributed.broadcast_object_list(outcome)
        if outcome[1] is not None:
            raise OncoSliceError(outcome[1])
        return outcome[0]


@contextmanager
def join_process_group(device_name: str) -> Iterator[DistributedContext]:
    """Join the processes that `torchrun` started, if any.

    Args:
        device_name: The requested device, or "auto".

    Yields:
        The context of this process.
    """
    device = choose_device(device_name)
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield DistributedContext(device)
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    elif device.type == "mps":
        device = torch.device("cpu")
    backend = "nccl" if device.type == "cuda" and distributed.is_nccl_available() else "gloo"
    distributed.init_process_group(backend, timeout=timedelta(days=1))  # Preprocessing can take hours.
    try:
        yield DistributedContext(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
