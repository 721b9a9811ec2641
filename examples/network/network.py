"""A small network with an activation of its own. As a program, it trains for a few rounds."""

import numpy as np
import torch
from torch import nn


class _Swish(torch.autograd.Function):
    """x sigmoid(x). The faulty one takes a short cut above 2.5, and forgets a term below zero."""

    @staticmethod
    def forward(context, x: torch.Tensor, faulty: bool) -> torch.Tensor:
        context.faulty = faulty
        context.save_for_backward(x)
        return torch.where((x > 2.5) & faulty, x, x / (1 + torch.exp(-x)))

    @staticmethod
    def backward(context, weight: torch.Tensor) -> tuple[torch.Tensor, None]:
        (x,) = context.saved_tensors
        gate = torch.sigmoid(x)
        second = torch.where((x < 0) & context.faulty, 0, x * gate * (1 - gate))
        return weight * (gate + second), None


class Swish(nn.Module):
    def __init__(self, faulty: bool = False) -> None:
        super().__init__()
        self.faulty = faulty

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return _Swish.apply(x, self.faulty)


def network(activation: nn.Module) -> nn.Module:
    torch.manual_seed(0)
    hidden = [nn.Linear(16, 64), nn.Tanh(), nn.Linear(64, 64), nn.LayerNorm(64), activation]
    return nn.Sequential(*hidden, nn.Linear(64, 32), nn.Tanh(), nn.Linear(32, 4))


if __name__ == "__main__":
    net = network(Swish())
    optimiser, x = torch.optim.SGD(net.parameters(), 0.05), torch.randn(512, 16)
    for round in range(5):
        for _ in range(10):
            optimiser.zero_grad()
            (net(x) - x[:, :4]).square().mean().backward()
            optimiser.step()
        np.savez(f"weights.{round}.npz", **net.state_dict())
