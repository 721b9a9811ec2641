"""The checks inside a process: their costs and their mistakes, each beside a peer's."""

import itertools
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from autograd import test_util
from autograd.extend import defvjp, primitive
from huggingface_hub import hf_hub_download

import reprokit

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from gradient_cases import CASES, wrong_gradients


def unsampled_call() -> None:
    checked = reprokit.shadow(abs, abs, rate=0)
    plain, shadowed = (min(timeit.repeat("f(1)", globals={"f": f})) for f in (abs, checked))
    print(f"an unsampled call of a shadow: {shadowed - plain:.2f} microseconds more")


def ours(f: Callable, grad: Callable, x: np.ndarray, seed: int) -> str:
    try:
        return reprokit.check_grads(f, x, grad=grad, seed=seed).verdict
    except reprokit.Mismatch as error:
        return error.result.verdict


def autograds(f: Callable, grad: Callable, x: np.ndarray, seed: int) -> str:
    defvjp(claimed := primitive(f), lambda _, x: lambda w: (w * grad(x)).astype(x.dtype))
    np.random.seed(seed)
    try:
        with warnings.catch_warnings(action="ignore"):
            test_util.check_grads(claimed, modes=["rev"], order=1)(x)
    except AssertionError:
        return "different"
    return "close"


def gradients(seeds: int = 20) -> None:
    for checker in (ours, autograds):
        right, wrong = Counter(), Counter()
        for name, case in CASES.items():
            for seed in range(seeds):
                x = case.point(np.random.default_rng(seed))
                right[name, checker(case.f, case.grad, x, seed)] += 1
                wrong.update((name, checker(case.f, g, x, seed)) for g in wrong_gradients(case))
        for title, counts, verdicts in (
            ("false alarms", right, ("different", "error")),
            ("misses", wrong, ("close",)),
            ("wrong ones of which it could not tell", wrong, ("error",)),
        ):
            found = {f"{key[0]}, {key[1]}": n for key, n in counts.items() if key[1] in verdicts}
            print(f"{checker.__name__}: {sum(found.values())} {title} in {counts.total()} {found}")


def planted_faults(seeds: int = 1) -> None:
    """Run reprokit and each framework's own checker on sound and on faulty custom rules."""
    if not find_spec("torch"):
        print("planted faults: install torch to run these")
        return
    import jax
    import jax.test_util
    import planted_gradients
    import torch

    jax.config.update("jax_enable_x64", True)

    def passes(check: Callable, *args: object, **options: object) -> bool:
        try:
            with warnings.catch_warnings(action="ignore"):
                check(*args, **options)
        except Exception:
            return False
        return True

    # When its fast mode fails, gradcheck makes the whole Jacobian after all, only for its message.
    sys.modules["torch.autograd.gradcheck"]._run_slow_mode_and_get_error = lambda *_, **__: ""
    wrong = defaultdict(list)
    tried = Counter()
    for (name, plant), seed in itertools.product(planted_gradients.PLANTS.items(), range(seeds)):
        x, passed = plant.point(np.random.default_rng(seed)), {}
        f, tensor = plant.in_torch(), torch.from_numpy(x)
        options = {"modes": "rev", "seed": seed}
        passed["reprokit on torch"] = passes(
            reprokit.check_grads, f, tensor, framework="torch", **options
        )
        fast = x.size > 1000  # the whole Jacobian would not fit in memory
        torch.manual_seed(seed)
        passed["gradcheck"] = passes(
            torch.autograd.gradcheck, f, tensor.requires_grad_(), fast_mode=fast
        )
        if not plant.needs_torch:
            f = plant.in_jax()
            passed["reprokit on JAX"] = passes(
                reprokit.check_grads, f, x, framework="jax", **options
            )
            passed["JAX's check_grads"] = passes(jax.test_util.check_grads, f, (x,), 1, ["rev"])
        for checker, has_passed in passed.items():
            key = checker, x.dtype.name, "false alarms" if plant.is_sound else "misses"
            tried[key] += 1
            if has_passed != plant.is_sound:
                wrong[key].append(name)
    for key, count in sorted(tried.items()):
        print(f"{', '.join(key)}: {len(wrong[key])} in {count} {dict(Counter(wrong[key]))}")


def layers(tries: int = 5) -> None:
    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    names = ("input_ids", "attention_mask", "token_type_ids")
    shapes = " ".join(f"{name}:[1,32]" for name in names)
    polygraphy = f"polygraphy run {model} --onnxrt --onnx-outputs mark all --input-shapes {shapes}"
    commands = {
        "reprokit": f"reprokit layers {model} --inputs in.npz --scaled 1e-4 "
        "--reference onnxruntime:unoptimized --candidate onnxruntime",
        "polygraphy": f"{polygraphy} --save-outputs o.json && {polygraphy} --load-outputs o.json",
    }
    seconds = {name: [] for name in commands}
    with tempfile.TemporaryDirectory() as folder:
        ones = np.ones((1, 32), "i8")
        arrays = ones * np.arange(1000, 1032), ones, ones * 0
        np.savez(f"{folder}/in.npz", **dict(zip(names, arrays, strict=True)))
        for name in list(commands) * tries:
            started = time.perf_counter()
            subprocess.run(commands[name], shell=True, cwd=folder, check=True, capture_output=True)
            seconds[name].append(time.perf_counter() - started)
    one, other = map(statistics.median, seconds.values())
    print(
        f"all-MiniLM-L6-v2: {one:.1f} s against Polygraphy's {other:.1f}, {one / other:.2f} times"
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or ["unsampled_call", "gradients", "planted_faults", "layers"]:
        globals()[name]()
