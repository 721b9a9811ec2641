"""Takes a second look at a model of half precision, with both sides in float32.

The rounding of bfloat16 hides a wrong epsilon or a slightly wrong activation. That of float32 does
not.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from reprokit.core.result import Result
from reprokit.probes.layers import torch_passes, torch_sides
from reprokit.probes.layers.torch_calls import CallJudge, innermost
from reprokit.probes.layers.torch_passes import Guide, Recorder
from reprokit.probes.layers.torch_sides import Sides


class _HalfPrecisionWatch(TorchFunctionMode):  # type: ignore[misc]
    """Notes the submodules that still compute in half precision, whatever their weights' type."""

    def __init__(self, recorder: Recorder, names: set[str]) -> None:
        super().__init__()
        self._recorder, self._names = recorder, names

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if any(torch.is_tensor(x) and is_half(x.dtype) for x in (result, *args)):
            self._names.update(running.call.name for running in self._recorder.running[-1:])
        return result


def is_half(dtype: Any) -> bool:
    return bool(dtype.is_floating_point and dtype.itemsize < 4)


def compare_alone(judge: CallJudge, sides: Sides, watched: Collection[str]) -> dict[str, Result]:
    """Compare the submodules alone in float32.

    Left out are those whose weights are not just rounded, and those that go back to half precision.
    They may differ by that precision's rounding and still be sound.
    """
    wide = torch_sides.in_float32(sides)
    assert wide.control
    left_out: set[str] = set()
    recorder = Recorder()
    guide = Guide(recorder.records, judge.window)
    for hooks, side in ((recorder, wide.reference), (guide, wide.candidate)):
        with _HalfPrecisionWatch(hooks, left_out):
            hooks.run(side, watched)
    control = torch_passes.guided(wide.control, watched, recorder.records, judge.window)
    results = judge.alone(recorder.records, guide.records, control)
    left_out.update(innermost([name], results) for name in torch_sides.unlike_weights(sides))
    return {name: result for name, result in results.items() if name not in left_out}
