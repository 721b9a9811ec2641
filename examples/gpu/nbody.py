"""Gravitating bodies in float32, by NumPy or by an OpenCL kernel.

    python nbody.py numpy
    python nbody.py opencl cpu|gpu

The kernel sums the forces in another order and may fuse multiplications with additions, so its
last bits differ from NumPy's.
"""

import sys
from collections.abc import Callable

import numpy as np

BODIES, ROUNDS, STEPS_A_ROUND = 512, 5, 10
STEP, SOFTENING = np.float32(0.002), np.float32(0.01)

KERNEL = """
__kernel void pull(__global const float *x, __global float *a, float softening) {
    int i = get_global_id(0), n = get_global_size(0);
    float3 here = vload3(i, x), sum = 0;
    for (int j = 0; j < n; j++) {
        float3 d = vload3(j, x) - here;
        float inverse = rsqrt(dot(d, d) + softening);
        sum += d * (inverse * inverse * inverse);
    }
    vstore3(sum / n, i, a);
}
"""

Pull = Callable[[np.ndarray], np.ndarray]


def by_numpy(x: np.ndarray) -> np.ndarray:
    d = x[None, :] - x[:, None]
    return (d * ((d * d).sum(axis=2, keepdims=True) + SOFTENING) ** -1.5).mean(axis=1)


def by_opencl(kind: str) -> Pull:
    import pyopencl as cl
    import pyopencl.array

    wanted = {"cpu": cl.device_type.CPU, "gpu": cl.device_type.GPU}[kind]
    devices = [d for p in cl.get_platforms() for d in p.get_devices() if d.type & wanted]
    if not devices:
        sys.exit(f"OpenCL offers no {kind} here")
    print("OpenCL on", devices[0].name)
    queue = cl.CommandQueue(cl.Context(devices[:1]))
    kernel = cl.Program(queue.context, KERNEL).build().pull

    def pull(x: np.ndarray) -> np.ndarray:
        there = pyopencl.array.to_device(queue, x)
        result = pyopencl.array.empty_like(there)
        kernel(queue, (len(x),), None, there.data, result.data, SOFTENING)
        return result.get()

    return pull


def main() -> None:
    pull = by_opencl(sys.argv[2]) if sys.argv[1] == "opencl" else by_numpy
    x = np.random.default_rng(1).standard_normal((BODIES, 3), dtype=np.float32)
    v = np.zeros_like(x)
    for round in range(1, ROUNDS + 1):
        for _ in range(STEPS_A_ROUND):
            v += STEP * pull(x)
            x += STEP * v
        np.savez(f"bodies.{round}.npz", x=x, v=v)


if __name__ == "__main__":
    main()
