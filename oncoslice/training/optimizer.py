"""The trainer's default optimizer: Muon for convolution kernels, and AdamW for the other parameters."""

from typing import Any

import torch
from torch import Tensor, nn

MOMENTUM = 0.95
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)


class Muon(torch.optim.Optimizer):
    """Muon (Jordan et al. 2024), with updates scaled to the size of AdamW's.

    `torch.optim.Muon` always multiplies in bfloat16, which is 20 times slower on a CPU that emulates it.
    """

    def __init__(self, matrices: list[Tensor], lr: float, weight_decay: float, bfloat16: bool) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})
        self._dtype = torch.bfloat16 if bfloat16 else torch.float32

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update the matrices that have a gradient."""
        (group,) = self.param_groups
        for matrix in (matrix for matrix in group["params"] if matrix.grad is not None):
            if not self.state[matrix]:
                self.state[matrix]["momentum_buffer"] = torch.zeros_like(matrix)
            momentum = self.state[matrix]["momentum_buffer"].lerp_(matrix.grad, 1 - MOMENTUM)
            update = _orthogonalize(matrix.grad.lerp(momentum, MOMENTUM).to(self._dtype))
            matrix.mul_(1 - group["lr"] * group["weight_decay"])
            matrix.add_(update, alpha=-group["lr"] * 0.2 * max(matrix.shape) ** 0.5)


def _orthogonalize(matrix: Tensor) -> Tensor:
    if len(matrix) > matrix.shape[1]:
        return _orthogonalize(matrix.T).T
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix


class KernelMuon:
    """Muon on flattened convolution kernels, and AdamW without weight decay on the other parameters."""

    def __init__(self, network: nn.Module, lr: float, weight_decay: float, bfloat16: bool = True) -> None:
        parameters = [p for p in network.parameters() if p.requires_grad]
        self._kernels = [p for p in parameters if p.ndim > 2 and p.shape[0] > 1]
        self._matrices = [_as_matrix(p.detach(), p) for p in self._kernels]  # Views of the kernels' memory.
        others = [p for p in parameters if not any(p is kernel for kernel in self._kernels)]
        self._optimizers: list[torch.optim.Optimizer] = [torch.optim.AdamW(others, lr, weight_decay=0.0)]
        if self._matrices:
            self._optimizers.append(Muon(self._matrices, lr, weight_decay, bfloat16))

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        """The parameter groups of both optimizers."""
        return [group for optimizer in self._optimizers for group in optimizer.param_groups]

    def step(self) -> None:
        """Update all parameters."""
        for matrix, kernel in zip(self._matrices, self._kernels, strict=True):
            matrix.grad = None if kernel.grad is None else _as_matrix(kernel.grad, kernel)
        for optimizer in self._optimizers:
            optimizer.step()

    def state_dict(self) -> dict[str, Any]:
        """Return the state for a checkpoint."""
        return {"parts": [optimizer.state_dict() for optimizer in self._optimizers]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the optimizer from a checkpoint.

        Args:
            state: Result of `state_dict`.
        """
        for optimizer, optimizer_state in zip(self._optimizers, state["parts"], strict=True):
            optimizer.load_state_dict(optimizer_state)


def _as_matrix(tensor: Tensor, kernel: Tensor) -> Tensor:
    """Reshape to one row per output channel, with the columns in the memory order of `kernel`."""
    return (tensor if kernel.is_contiguous() else tensor.movedim(1, -1)).reshape(len(tensor), -1)
