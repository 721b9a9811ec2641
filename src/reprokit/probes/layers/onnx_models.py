"""Presents an ONNX model as a graph of steps, and makes a model of any part of it."""

from __future__ import annotations

import ast
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from reprokit.core.errors import UsageError, explain, suggest
from reprokit.probes.layers.graphs import Backend, NamedValues, Step

Runner = Callable[[Any, NamedValues], Sequence[Any] | NamedValues]
"""Runs a `ModelProto` on its inputs, and gives its outputs in their order or by their names."""

_OPEN_LENGTH = 4
"""The length of a random input along an axis whose length the model leaves open."""


class OnnxModel:
    """The steps and outputs of a model, which is given as a path or a `ModelProto`."""

    def __init__(self, source: Any) -> None:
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
            name = node.name
            if not name or name in names:
                name = f"{node.name or node.op_type}_{number}"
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

    def checked(self, inputs: NamedValues) -> NamedValues:
        """Return the inputs, or raise `UsageError` if their names are not the model's."""
        needed = self.input_names()
        unknown = [name for name in inputs if name not in needed]
        if unknown:
            name = unknown[0]
            raise UsageError(f"the model has no input {name!r}; {suggest(name, needed)}")
        missing = [name for name in needed if name not in inputs]
        if missing:
            raise UsageError(f"the model's input {missing[0]!r} is not among the inputs; add it")
        return inputs

    def random_inputs(self) -> NamedValues:
        """Draw inputs: normally distributed floats, and integers that are 0 or 1."""
        random, inputs = np.random.default_rng(0), {}
        for name in self.input_names():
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
        """Turn a runner of whole models into a backend that runs any of this model's steps."""

        def run(steps: Sequence[Step], given: NamedValues, wanted: Sequence[str]) -> NamedValues:
            model = self._submodel(steps, given, dict.fromkeys(wanted))
            feeds = {x.name: given[x.name] for x in model.graph.input if x.name in given}
            found = runner(model, feeds)
            return found if isinstance(found, Mapping) else dict(zip(wanted, found, strict=True))

        return run

    def export(
        self, steps: Sequence[Step], given: NamedValues, outputs: NamedValues, folder: Path
    ) -> NamedValues:
        """Write the steps into the folder as `model.onnx`, and return the inputs that it takes."""
        onnx.save(self._submodel(steps, given, outputs), folder / "model.onnx")
        return self._feeds(given)

    def input_names(self) -> list[str]:
        """Name the declared inputs that are no weights, and so have to be given."""
        return [name for name in self._declared if name not in self._weights]

    def input_dtype(self, name: str) -> Any:
        return helper.tensor_dtype_to_np_dtype(self._declared[name].type.tensor_type.elem_type)

    def main_dtype(self) -> str:
        """Name the float type of most of the weights' values."""
        counts: Counter[str] = Counter()
        for tensor in self._weights.values():
            name = helper.tensor_dtype_to_np_dtype(tensor.data_type).name
            if name in ("float16", "bfloat16", "float32", "float64"):
                counts[name] += math.prod(tensor.dims)
        return counts.most_common(1)[0][0] if counts else "float32"

    def scopes(self, step: Step) -> list[str]:
        """Return the scopes in which torch exported a node, the outermost first.

        The exporter of `torch.export` lists them in the node's metadata. That of TorchScript writes
        them into its name, as in `/encoder/layer.0/MatMul`. Both end with the node itself.
        """
        node = self._nodes[step]
        for entry in node.metadata_props:
            if entry.key == "pkg.torch.onnx.name_scopes":
                return list(filter(None, ast.literal_eval(entry.value)[:-1]))
        return list(filter(None, node.name.split("/")[:-1]))

    def _feeds(self, given: NamedValues) -> NamedValues:
        """Return the values that a submodel takes as inputs.

        Constants stay constants, or they could not be fused.
        """
        return {
            k: x
            for k, x in given.items()
            if k not in self._constants or not isinstance(x, np.ndarray)
        }

    def _submodel(self, steps: Sequence[Step], given: NamedValues, wanted: NamedValues) -> Any:
        """Build a model of these steps. `wanted` has an example of each output, or None."""
        source, model = self._model, onnx.ModelProto()
        model.ir_version = max(source.ir_version, 4)  # before that, weights had to be inputs too
        model.opset_import.extend(source.opset_import)
        model.functions.extend(source.functions)
        graph, nodes, fed = model.graph, [self._nodes[step] for step in steps], self._feeds(given)
        graph.name = source.graph.name or "part"
        graph.node.extend(nodes)
        read = dict.fromkeys(name for node in nodes for name in _read_by(node))
        graph.initializer.extend(self._weights[name] for name in read if name in self._weights)
        graph.initializer.extend(
            numpy_helper.from_array(given[x], x) for x in given if x not in fed
        )
        graph.sparse_initializer.extend(self._sparse[name] for name in read if name in self._sparse)
        graph.input.extend(
            self._declared.get(name) or _value_info(name, x) for name, x in fed.items()
        )
        # A weight that is an input too can be replaced, so a runtime does not fold it.
        if source.ir_version >= 4:
            graph.input.extend(
                self._declared[x] for x in read if x in self._declared and x in self._weights
            )
        graph.output.extend(_value_info(name, example) for name, example in wanted.items())
        return model


def _value_info(name: str, example: Any) -> Any:
    """Declare a value, with the type and shape of an example if there is one."""
    if isinstance(example, list) and example:
        kind = helper.np_dtype_to_tensor_dtype(example[0].dtype)
        return helper.make_tensor_sequence_value_info(name, kind, None)
    if isinstance(example, np.ndarray | np.generic):
        kind = helper.np_dtype_to_tensor_dtype(example.dtype)
        return helper.make_tensor_value_info(name, kind, example.shape)
    return onnx.ValueInfoProto(name=name)


def _read_by(node: Any) -> Iterator[str]:
    """Yield the names that a node reads, with those that its `If` or `Loop` bodies capture."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        subgraphs = [attribute.g] if attribute.HasField("g") else attribute.graphs
        for graph in subgraphs:
            own = {x.name for x in (*graph.input, *graph.initializer)}
            own.update(name for inner in graph.node for name in inner.output)
            used = [name for inner in graph.node for name in _read_by(inner)]
            yield from (x for x in (*used, *(out.name for out in graph.output)) if x not in own)
