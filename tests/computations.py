"""Small real computations, with harmless variants and faults. Each yields a state a round."""

import ctypes
import ctypes.util
import threading
import time

import numpy as np
import scipy.linalg
import threadpoolctl

fma = ctypes.CDLL(ctypes.util.find_library("m")).fma
fma.restype, fma.argtypes = ctypes.c_double, [ctypes.c_double] * 3


def total(values, ranks):
    """As each rank's sum, and then an allreduce."""
    return sum(part.sum() for part in np.array_split(values.ravel(), ranks))


def heat(ranks=1, dtype=np.float64, fault=None, since=1, size=1.0):
    """Explicit diffusion in strips with halos, and a thermostat that needs a global sum."""
    u = np.random.default_rng(0).random((48, 32)).astype(dtype)
    scratch = np.full_like(u, size)
    for round in range(1, 9):
        now = fault if round >= since else None
        for step in range(10):
            framed = np.pad(u, 1, "wrap")
            if now != "stale halo" or not step % 2:
                halos = framed
            strips = []
            for rows in np.array_split(np.arange(len(u)), ranks):
                strip = framed[rows[0] : rows[-1] + 3].copy()
                if rows[0]:
                    strip[0] = halos[rows[0]]
                up, down = strip[:-2, 1:-1], strip[2:, 1:-1]
                left, right = strip[1:-1, :-2], strip[1:-1, 2:]
                strips.append(up + down + left + right if ranks == 1 else up + left + right + down)
            flux = np.vstack(strips) - 4 * u
            if now == "float32":
                flux = flux.astype(np.float32).astype(dtype)
            if now == "uninitialised":
                flux[17, 5] += scratch[17, 5]
            u = u + 0.1 * (1 + size if now == "constant" else 1) * flux
            u += 0.1 * (1 - total(u, ranks) / u.size)
        yield {"T": u, "energy": total(u * u, ranks)}


def lorenz(rounds=12, order="plain", rho=28.0, since=1, narrow=False, starts=None):
    """RK4. `starts` holds another run's states, from which each round is then replayed."""

    def slope(v, rho):
        x, y, z = v
        if order == "fma":
            return np.array([10 * (y - x), fma(x, rho - z, -y), fma(x, y, -8 / 3 * z)])
        if order == "expanded":
            return np.array([10 * y - 10 * x, x * rho - x * z - y, x * y - 8 * z / 3])
        return np.array([10 * (y - x), x * (rho - z) - y, x * y - 8 / 3 * z])

    v, h = np.array([-6.0, -7.0, 23.0]), 0.01
    for round in range(1, rounds + 1):
        if starts and round > 1:
            v = starts[round - 2]["v"]
        r = rho if round >= since else 28.0
        for _ in range(150):
            a = slope(v, r)
            b = slope(v + h / 2 * a, r)
            c = slope(v + h / 2 * b, r)
            change = h / 6 * (a + 2 * b + 2 * c + slope(v + h * c, r))
            v = v + (change.astype(np.float32) if narrow and round >= since else change)
        yield {"v": v}


def cg(ranks=1, narrow=False):
    """On a badly scaled system, where the iterates drift apart and then meet again."""
    rng = np.random.default_rng(1)
    diagonal, b = np.logspace(0, 4, 120), rng.normal(size=120)
    x, r, p = np.zeros_like(b), b.copy(), b.copy()

    def dot(left, right):
        product = total(left * right, ranks)
        return float(np.float32(product)) if narrow else product

    for _ in range(200):
        for _ in range(4):
            image, before = diagonal * p, dot(r, r)
            step = before / dot(p, image)
            x, r = x + step * p, r - step * image
            p = r + dot(r, r) / before * p
        yield {"x": x}


def sampler(ranks=1, streams="walker", since=1):
    """Metropolis walkers in a double well."""
    own = [np.random.default_rng([0, walker]) for walker in range(12)]
    x = np.zeros(12)
    for round in range(1, 7):
        if round == since and streams == "rank":
            by_rank = [np.random.default_rng([1, rank]) for rank in range(ranks)]
            own = [by_rank[walker * ranks // 12] for walker in range(12)]
        if round == since and streams == "clock":
            own = [np.random.default_rng() for _ in own]
        path = []
        for _ in range(40):
            move, chance = np.array([(rng.normal(), rng.random()) for rng in own]).T
            gain = (x**2 - 1) ** 2 - ((x + move) ** 2 - 1) ** 2
            path.append(x := np.where(np.log(chance) < gain, x + move, x))
        yield {"x": x, "variance": total(np.square(path), ranks) / np.size(path)}


def deposit(threads=1):
    """Threads that add to one cell without a lock."""
    cell, weights = [0.0], np.random.default_rng(2).random(600)

    def add(share):
        for weight in share:
            # Threads in step would each keep to their own sum, and two runs could agree.
            time.sleep(np.random.default_rng().random() * 1e-4)
            held = cell[0]
            time.sleep(weight * 1e-5)
            cell[0] = held + weight

    for _ in range(4):
        team = [threading.Thread(target=add, args=[s]) for s in np.array_split(weights, threads)]
        for action in (threading.Thread.start, threading.Thread.join):
            for member in team:
                action(member)
        yield {"charge": cell[0]}


def power_iteration(threads, dtype):
    """OpenBLAS splits a long dot product, and a matrix product, over its threads."""
    rng = np.random.default_rng(3)
    a, v = (rng.normal(size=(500, 500)).astype(dtype) for _ in range(2))
    for _ in range(5):
        with threadpoolctl.threadpool_limits(threads, "blas"):
            v = a @ v
            v = v / np.sqrt(np.vdot(v, v))
        yield {"v": v}


def modes(driver):
    a = np.random.default_rng(4).normal(size=(12, 12))
    values, vectors = scipy.linalg.eigh(a + a.T, driver=driver)
    yield {"values": values, "vectors": vectors}


def particles(ranks=1, lose=False):
    """Written in the order in which the ranks hold them."""
    rng = np.random.default_rng(5)
    x, v, ids = rng.random(200), rng.normal(size=200), np.arange(200)
    for round in range(1, 5):
        x = (x + 0.1 * v) % 1
        order = np.argsort((x * ranks).astype(int), kind="stable")
        if lose and round > 2:
            order = order[abs(x[order] - 0.5) > 0.02]
        yield {"id": ids[order], "x": x[order], "v": v[order]}


def adaptive(ranks=1):
    """Each rank takes its time step from its own cells, with no reduction."""
    u, now = np.linspace(0.1, 0.5, 40), 0.0
    for _ in range(8):
        step = min(0.2, 0.15 / u[: len(u) // ranks].max())
        u, now = u + step * u, now + step
        yield {"u": u, "time": now}
