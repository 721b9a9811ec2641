"""Checks the network's own activation three ways, and saves the results for the workflow."""

import torch
from network import Swish, network

import reprokit

for ending, activation in (("", Swish()), ("_faulty", Swish(faulty=True))):
    reference, candidate = network(torch.nn.SiLU()), network(activation)

    try:
        x = torch.linspace(-2, 2, 21, dtype=torch.float64) + 0.05
        result = reprokit.check_grads(activation, x, framework="torch", modes=["rev"], order=2)
    except reprokit.Mismatch as failure:
        result = failure.result
    reprokit.save(result, f"build/gradients{ending}.json")

    checked = reprokit.shadow(reference, candidate, seed=1, on_failure=lambda result: None)
    for batch in torch.randn(200, 8, 16):
        checked(batch)
    reprokit.save(checked.result(), f"build/shadow{ending}.json")

    result = reprokit.compare_layers(reference, candidate, torch.randn(48, 16), scaled=1e-5)
    reprokit.save(result, f"build/layers{ending}.json")
