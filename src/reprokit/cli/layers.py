"""`reprokit layers`, which finds the layers of an ONNX model on which two backends differ."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from functools import partial

from reprokit.cli import reporting, subparser
from reprokit.core.result import Result
from reprokit.probes.layers.check import STRATEGIES, compare_layers


def main(arguments: Sequence[str]) -> int:
    example = "reprokit layers net.onnx --reference onnx --candidate onnxruntime --scaled 1e-4"
    parser = subparser("layers", example)
    parser.add_argument("model", metavar="MODEL.onnx")
    backends = "onnx, onnxruntime[:PROVIDER][:unoptimized], or FILE.py:FUNCTION(model, inputs)"
    parser.add_argument("--reference", required=True, metavar="BACKEND", help=backends)
    parser.add_argument(
        "--candidate",
        required=True,
        metavar="BACKEND",
        help="the backend to check, named in the same way",
    )
    parser.add_argument(
        "--inputs", metavar="FILE.npz", help="the model's inputs, by name; by default random ones"
    )
    parser.add_argument(
        "--strategy",
        choices=STRATEGIES,
        default=STRATEGIES[0],
        help="`alone` keeps every layer's output and runs each layer alone; `prefix` needs less "
        "memory, and runs the network up to each layer",
    )
    parser.add_argument(
        "--dump", metavar="FOLDER", help="save each faulty layer there, so that it can be run alone"
    )
    reporting.add_reports(parser)
    reporting.add_rules(parser)
    options = reporting.parse(parser, arguments, inputs=1, ending=".onnx")
    reporting.refuse_to_overwrite(options, filter(None, [options.model, options.inputs]))
    return reporting.conclude(options, partial(_compare, options))


def _compare(options: argparse.Namespace) -> Result:
    rules, flags = reporting.rules(options)
    return compare_layers(
        options.reference,
        options.candidate,
        options.inputs,
        model=options.model,
        strategy=options.strategy,
        dump=options.dump,
        rules=rules,
        **flags,
    )
