"""An ONNX model as a graph of steps, any part of which is a model again."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from reprokit.core.errors import UsageError, explain, suggest
from reprokit.probes.layers.graphs import Backend, Named, Step

Runner = Callable[[Any, Named], Sequence[Any] | Named]
"""From a `ModelProto` and its inputs to its outputs, in their order or by their names."""

_OPEN_LENGTH = 4


class Model:
    def __init__(self, source: Any) -> None:
        """From a path, or a `ModelProto`."""
        try:
            self._model = source if isinstance(source, onnx.ModelProto) else onnx.load(source)
        except Exception as error:
            raise UsageError(f"{source} does not load as an ONNX model: {explain(error)}") from None
        graph = self._model.graph
        self._weights = {tensor.name: tensor for tensor in graph.initializer}
        self._sparse = {tensor.values.name: tensor for tensor in graph.sparse_initializer}
        self._declared = {value.name: value for value in graph.input}
        self.outputs = [value.name for value in graph.output]
        self._nodes: dict[Step, Any] = {}
        self._constants: set[str] = set()
        names: set[str] = set()
        for number, node in enumerate(graph.node):
            name = (
                node.name
                if node.name and node.name not in names
                else f"{node.name or node.op_type}_{number}"
            )
            names.add(name)
            inputs = tuple(
                x for x in _read_by(node) if x not in self._weights and x not in self._sparse
            )
            step = Step(name, inputs, tuple(filter(None, node.output)), node.op_type)
            self._nodes[step] = node
            if self._constants.issuperset(inputs):
                self._constants.update(step.outputs)
        if not self._nodes:
            raise UsageError(f"{source} has no nodes; is it an ONNX model?")
        self.steps = list(self._nodes)
        self.outputs = [x for x in self.outputs if x not in self._weights]

    def checked(self, inputs: Named) -> Named:
        needed = [name for name in self._declared if name not in self._weights]
        for name in inputs.keys() - needed:
            raise UsageError(f"the model has no input {name!r}; {suggest(name, needed)}")
        for name in set(needed) - inputs.keys():
            raise UsageError(f"the model's input {name!r} is not among the inputs; add it")
        return inputs

    def random_inputs(self) -> Named:
        """Normal floats, and integers that are 0 or 1."""
        random, inputs = np.random.default_rng(0), {}
        for name in (name for name in self._declared if name not in self._weights):
            tensor = self._declared[name].type.tensor_type
            if not tensor.HasField("shape") or tensor.elem_type == onnx.TensorProto.STRING:
                raise UsageError(
                    f"no values can be made up for the input {name!r}; give the inputs"
                )
            shape = [
                dim.dim_value if dim.dim_value > 0 else _OPEN_LENGTH for dim in tensor.shape.dim
            ]
            dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            values = (
                random.integers(0, 2, shape) if dtype.kind in "biu" else random.normal(size=shape)
            )
            inputs[name] = np.asarray(values).astype(dtype)
        return inputs

    def backend(self, runner: Runner) -> Backend:
        def run(steps: Sequence[Step], given: Named, wanted: Sequence[str]) -> Named:
            model = self._part(steps, given, dict.fromkeys(wanted))
            feeds = {x.name: given[x.name] for x in model.graph.input if x.name in given}
            found = runner(model, feeds)
            return found if isinstance(found, Mapping) else dict(zip(wanted, found, strict=True))

        return run

    def export(self, steps: Sequence[Step], given: Named, outputs: Named, folder: Path) -> Named:
        onnx.save(self._part(steps, given, outputs), folder / "model.onnx")
        return self._fed(given)

    def _fed(self, given: Named) -> Named:
        """What a part takes as inputs. Constants stay constants, or they could not be fused."""
        return {
            k: x
            for k, x in given.items()
            if k not in self._constants or not isinstance(x, np.ndarray)
        }

    def _part(self, steps: Sequence[Step], given: Named, wanted: Named) -> Any:
        """`wanted` has an example of each output, or None."""
        source, model = self._model, onnx.ModelProto()
        model.ir_version = max(source.ir_version, 4)  # before that, weights had to be inputs too
        model.opset_import.extend(source.opset_import)
        model.functions.extend(source.functions)
        graph, nodes, fed = model.graph, [self._nodes[step] for step in steps], self._fed(given)
        graph.name = source.graph.name or "part"
        graph.node.extend(nodes)
        read = dict.fromkeys(name for node in nodes for name in _read_by(node))
        graph.initializer.extend(self._weights[name] for name in read if name in self._weights)
        graph.initializer.extend(
            numpy_helper.from_array(given[x], x) for x in given if x not in fed
        )
        graph.sparse_initializer.extend(self._sparse[name] for name in read if name in self._sparse)
        graph.input.extend(self._declared.get(name) or _typed(name, x) for name, x in fed.items())
        if (
            source.ir_version >= 4
        ):  # a weight that is an input too can be replaced, so is not folded
            graph.input.extend(
                self._declared[x] for x in read if x in self._declared and x in self._weights
            )
        graph.output.extend(_typed(name, example) for name, example in wanted.items())
        return model


def _typed(name: str, example: Any) -> Any:
    if isinstance(example, list) and example:
        kind = helper.np_dtype_to_tensor_dtype(example[0].dtype)
        return helper.make_tensor_sequence_value_info(name, kind, None)
    if isinstance(example, np.ndarray | np.generic):
        kind = helper.np_dtype_to_tensor_dtype(example.dtype)
        return helper.make_tensor_value_info(name, kind, example.shape)
    return onnx.ValueInfoProto(name=name)


def _read_by(node: Any) -> Iterator[str]:
    """Also what the branches of an `If` or the body of a `Loop` take from outside."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            own = {x.name for x in (*graph.input, *graph.initializer)}
            own.update(name for inner in graph.node for name in inner.output)
            used = [name for inner in graph.node for name in _read_by(inner)]
            yield from (x for x in (*used, *(out.name for out in graph.output)) if x not in own)
