"""Compares the backward pass of two torch modules, layer by layer.

Each tensor that goes into or out of a submodule is tapped: it is replaced by a clone whose gradient
is noted. In a guided pass the clone holds the reference's values and hands on the reference's
gradient, so that a wrong gradient stays in the layer that made it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from functools import partial
from typing import Any, NamedTuple

import torch

from reprokit.core.compare.tally import Tally
from reprokit.core.errors import UsageError
from reprokit.core.place import path_of
from reprokit.core.result import Result
from reprokit.probes import containers
from reprokit.probes.copies import Call
from reprokit.probes.layers import torch_passes, torch_values
from reprokit.probes.layers.collector import Collector
from reprokit.probes.layers.torch_calls import innermost
from reprokit.probes.layers.torch_passes import Hooks, SubmoduleCall
from reprokit.probes.layers.torch_sides import Side, uncompiled
from reprokit.probes.layers.torch_windows import Window


class _Tap(NamedTuple):
    """Identifies a tensor at the border of a call."""

    call: SubmoduleCall
    place: str


class BackwardPass(Hooks):
    """Runs a side forward and backward, and notes the gradients. `script` is the reference's."""

    def __init__(
        self,
        side: Side,
        watched: Collection[str],
        script: BackwardPass | None = None,
        *,
        guided: bool = False,
    ) -> None:
        self.values: dict[_Tap, Any] = {}
        self.gradients: dict[_Tap, Any] = {}
        self.owners: dict[_Tap, tuple[str, str]] = {}
        """The layer that computes each gradient, and the gradient's name within that layer."""
        self.seeds: dict[str, Any] = {}
        """The random gradients of the outputs, from which the pass starts."""
        self.parameters: dict[str, Any] = {}
        """The gradients of the parameters."""
        self._guide = script if guided else None
        self._running: list[tuple[str, list[tuple[Any, Any, int]]]] = []
        """Each running call, with its arguments, their clones and those clones' versions."""
        self._leaves: list[Any] = []
        self._anchors: list[Any] = []
        model = uncompiled(side.module)
        with side.running() as arguments, torch.enable_grad():
            args, kwargs = torch_values.update(arguments, self._differentiable)
            with self.watching(model, watched):
                output = model(*args, **kwargs)
            self._run_backward(model, output, script)

    def enter(self, call: SubmoduleCall, module: Any, arguments: Call) -> Call:
        reach = torch_passes.reach_of(arguments)
        given, direct = torch_values.tensors(reach), torch_passes.direct_arguments(reach)
        clones: dict[int, Any] = {}
        for path, tensor in given.items():
            if path in direct and id(tensor) not in clones:
                tap = _Tap(call, path_of(path))
                self.owners[tap] = call.name, f"(gradient of {tap.place})"
                clones[id(tensor)] = self._tapped(tap, tensor)
        new = {path: clones[id(given[path])] for path in direct}
        tapped = [(given[path], x, x._version) for path, x in new.items() if x is not given[path]]
        self._running.append((call.name, tapped))
        return torch_passes.arguments_in(torch_values.with_tensors(reach, new), arguments)

    def leave(self, call: SubmoduleCall, output: Any) -> Any:
        for original, clone, version in self._running.pop()[1]:
            if clone._version != version:  # the layer works in place
                original.copy_(clone)
        if not self._running:
            return output
        caller = self._running[-1][0]

        def tapped(place: Any, value: Any) -> Any:
            if not torch.is_tensor(value):
                return value
            tap = _Tap(call, path_of(("output", *place)))
            self.owners[tap] = caller, f"(gradient of {call.name}'s {tap.place})"
            return self._tapped(tap, value)

        return containers.mapped(tapped, output)

    def _differentiable(self, _: object, value: Any) -> Any:
        """Make a float input one whose gradient is computed."""
        if not (_is_float(value) and torch_values.is_dense(value)):
            return value
        if torch_values.is_additive_mask(value) and value.any():
            return value
        self._leaves.append(value.detach().requires_grad_())
        return self._leaves[-1].clone()

    def _tapped(self, tap: _Tap, tensor: Any) -> Any:
        if not (_is_float(tensor) and torch_values.is_dense(tensor) and torch.is_grad_enabled()):
            return tensor
        wanted = self._guide.values.get(tap) if self._guide else None
        if wanted is not None and wanted.shape != tensor.shape:
            wanted = None
        if wanted is not None and not tensor.requires_grad:  # an earlier layer has cut the graph
            tensor = tensor.detach().requires_grad_()
            self._leaves.append(tensor)
        if not tensor.requires_grad:
            return tensor
        clone, gradient = tensor.clone(), None
        if self._guide and wanted is not None:
            clone.detach().copy_(Window().pasted(tensor, wanted))
            gradient = self._guide.gradients.get(tap)
        if gradient is not None:
            self._anchors.append(clone.sum())  # so that the pass gets here, whatever comes later
        self.values[tap] = clone.detach().to("cpu", copy=True)
        clone.register_hook(partial(self._note, tap, gradient))
        return clone

    def _note(self, tap: _Tap, wanted: Any, gradient: Any) -> Any:
        if gradient is None:
            return None
        self.gradients[tap] = gradient.detach().to_dense().to("cpu", copy=True)
        return None if wanted is None else wanted.to(gradient.device, gradient.dtype, copy=True)

    def _run_backward(self, model: Any, output: Any, script: BackwardPass | None) -> None:
        leaves = containers.leaves(output).items()
        outputs = {path_of(k): x for k, x in leaves if _is_float(x) and x.requires_grad}
        if script:
            self.seeds = script.seeds
        elif outputs:
            random = torch.Generator().manual_seed(0)
            self.seeds = {k: torch.randn(x.shape, generator=random) for k, x in outputs.items()}
        else:
            raise UsageError(
                "no output of the reference has a gradient; set requires_grad on its parameters, "
                "or leave out `backward`"
            )
        starts = [(x, torch.zeros_like(x)) for x in self._anchors]
        for place, tensor in outputs.items():
            if place in self.seeds and self.seeds[place].shape == tensor.shape:
                starts.append((tensor, self.seeds[place].to(tensor.device, tensor.dtype)))
        named = dict(model.named_parameters(remove_duplicate=False))
        self.parameters = dict.fromkeys(named)
        trained = {name: x for name, x in named.items() if x.requires_grad}
        if starts:
            roots, seeds = zip(*starts, strict=True)
            sources = [*trained.values(), *self._leaves]
            found = torch.autograd.grad(roots, sources, seeds, allow_unused=True)
            self.parameters.update(zip(trained, found, strict=False))
        for name, gradient in self.parameters.items():
            values = torch.zeros_like(named[name]) if gradient is None else gradient.to_dense()
            self.parameters[name] = values.detach().cpu()


def parameter_owners(reference: Any, layers: Collection[str]) -> dict[str, list[str]]:
    """Name the parameters of each layer. A tied one belongs to the layer around all its users."""
    aliases: dict[int, list[str]] = defaultdict(list)
    for name, parameter in uncompiled(reference).named_parameters(remove_duplicate=False):
        if parameter.requires_grad:
            aliases[id(parameter)].append(name)
    owned: dict[str, list[str]] = defaultdict(list)
    for names in aliases.values():
        owned[innermost(names, layers)].append(names[0])
    return owned


def compare_gradients(
    collector: Collector,
    owned: dict[str, list[str]],
    expected: BackwardPass,
    found: BackwardPass,
    control: BackwardPass,
) -> dict[str, Result]:
    """Compare the gradients that each layer computes. One that is never computed is zero."""
    tallies: dict[str, Tally] = defaultdict(Tally)

    def compare(layer: str, place: str, values: list[Any]) -> None:
        sides = ({layer: {place: x}} if layer else {place: x} for x in values)
        tallies[layer].add(collector.compare(*sides))

    for tap in dict.fromkeys([*expected.gradients, *found.gradients]):
        known = expected.values[tap] if tap in expected.values else found.values[tap]
        own = found.values.get(tap, known)
        if tap in found.owners and tap in expected.owners and own.shape == known.shape:
            likes = ((expected, known), (found, own), (control, known))
            values = [side.gradients.get(tap, torch.zeros_like(x)) for side, x in likes]
            compare(*expected.owners[tap], values)
    shapes = {name: x.shape for name, x in found.parameters.items()}
    for layer, names in owned.items():
        shared = [name for name in names if shapes.get(name) == expected.parameters[name].shape]
        for name in names:
            if name not in shared:
                why = "the candidate has no parameter of this name and shape"
                tallies[layer].set_aside((f"(gradient of {name})",), why)
        # As one array, since some are zero but for rounding, as that of the keys' bias is.
        if shared:
            listed = ", ".join(name.removeprefix(f"{layer}.") for name in shared)
            joined = [
                torch.cat([side.parameters[name].flatten() for name in shared])
                for side in (expected, found, control)
            ]
            compare(layer, f"(gradient of {listed})", joined)
    return {name: tally.result() for name, tally in tallies.items()}


def _is_float(value: Any) -> bool:
    return bool(torch.is_tensor(value) and value.is_floating_point())
