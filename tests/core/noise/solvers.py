"""python solvers.py FOLDER MODE...: 14 small solvers, which write MODE/SOLVER/state.{round}.npz.

The modes are `base` (one rank), `harmless` (three ranks, and so another order of summation),
`fault` (three ranks and a modest bug) and `subtle` (three ranks and a small one).
"""

# ruff: noqa: B023, E741

import sys
from pathlib import Path

import numpy as np

f32 = np.float32


def save(round, **variables):
    np.savez(folder / f"state.{round}.npz", **variables)


def parts(n):
    return [slice(n * i // P, n * (i + 1) // P) for i in range(P)]


def allreduce(f, n):
    s = parts(n)
    t = f(s[0])
    for p in s[1:]:
        t = t + f(p)
    return t


def dot(a, b):
    return allreduce(lambda s: a[s] @ b[s], len(a))


def lstsq():
    """Polynomial fit by normal equations, cond 1e10, data arriving in batches."""
    t = rng.random(3000)
    y = np.sin(5 * t) + 0.01 * rng.standard_normal(3000)
    A = np.vander(t, 8)
    for r in range(1, 7):
        n = 500 * r
        # off by one per rank
        cut = (lambda s: slice(s.start, s.stop - 1)) if FAULT else (lambda s: s)
        G = allreduce(lambda s: A[cut(s)].T @ A[cut(s)], n)
        b = allreduce(lambda s: A[cut(s)].T @ y[cut(s)], n)
        # a ridge only in the parallel path
        if SUBTLE:
            G = G + 1e-9 * np.eye(8)
        c = np.linalg.solve(G, b)
        save(r, coef=c, fit=A[:200] @ c)


def bicgstab():
    """Implicit convection-diffusion, each step solved to 1e-8."""
    n = 24
    u = rng.random(n * n)

    def A(v):
        w = np.pad(v.reshape(n, n), 1)
        return (
            33 * w[1:-1, 1:-1]
            - 10 * w[:-2, 1:-1]
            - 6 * w[2:, 1:-1]
            - 9 * w[1:-1, :-2]
            - 7 * w[1:-1, 2:]
        ).ravel()

    for rd in range(1, 9):
        b = u + 0.1
        x = np.zeros_like(b)
        r = b.copy()
        r0 = r.copy()
        p = r.copy()
        rho = dot(r0, r)
        # fault: the parallel path has another default
        tol = (1e-5 if FAULT else 1e-8) ** 2 * dot(b, b)
        for _it in range(300):
            v = A(p)
            a = rho / dot(r0, v)
            s = r - a * v
            t = A(s)
            w = dot(t, s) / dot(t, t)
            x = x + a * p + w * s
            r = s - w * t
            if dot(r, r) < tol:
                break
            new = dot(r0, r)
            p = r + new / rho * a / w * (p - w * v)
            rho = new
        # gathered in float32
        u = x.astype(f32).astype(float) if SUBTLE else x
        save(rd, u=u)


def newton():
    """Bratu by continuation towards the fold, finite-difference Jacobian."""
    n = 60
    h = 1 / (n + 1)
    x = np.arange(1, n + 1) * h
    K = np.minimum.outer(x, x) * (1 - np.maximum.outer(x, x)) * h
    u = np.zeros(n)
    W = K.copy()
    # trapezoid end weight at the seams
    if FAULT:
        W[:, [s.start for s in parts(n)[1:]]] *= 0.5
    if SUBTLE:
        W = W.astype(f32).astype(float)
    for r, lam in enumerate([1, 2, 2.8, 3.2, 3.4, 3.5], 1):

        def F(u):
            return u - lam * allreduce(lambda s: W[:, s] @ np.exp(u[s]), n)

        for _it in range(20):
            f = F(u)
            if abs(f).max() < 1e-6:
                break
            u = u - np.linalg.solve(
                np.array([(F(u + 1e-7 * e) - f) / 1e-7 for e in np.eye(n)]).T, f
            )
        save(r, u=u)


def shallow():
    """Dam break, minmod limiter, CFL step, global mass fixer."""
    n = 300
    x = (np.arange(n) + 0.5) / n
    q = np.array([1 + (abs(x - 0.4) < 0.1) + 0.1 * np.sin(2 * np.pi * x), 0 * x])
    m0 = allreduce(lambda s: q[0, s].sum(), n)
    g = 9.80665 if not SUBTLE else float(f32(9.80665))

    def fl(q):
        return np.array([q[1], q[1] ** 2 / q[0] + 0.5 * g * q[0] ** 2])

    for k in range(1, 321):
        a, b = q - np.roll(q, 1, 1), np.roll(q, -1, 1) - q
        d = np.where(a * b > 0, np.where(abs(a) < abs(b), a, b), 0)
        # halo too thin: first order at seams
        if FAULT:
            d[:, [s.start for s in parts(n)]] = 0
        L, R = q + d / 2, np.roll(q - d / 2, -1, 1)
        c = (abs(q[1] / q[0]) + np.sqrt(g * q[0])).max()
        F = (fl(L) + fl(R) - c * (R - L)) / 2
        w = 0.4 / c
        q = q - w * (F - np.roll(F, 1, 1)) if P == 1 else q - w * F + w * np.roll(F, 1, 1)
        q[0] *= m0 / allreduce(lambda s: q[0, s].sum(), n)
        if k % 40 == 0:
            save(k // 40, h=q[0], hu=q[1])


def nbody():
    """Float32 leapfrog."""
    n = 48
    x = rng.standard_normal((n, 3)).astype(f32)
    v = (0.3 * rng.standard_normal((n, 3))).astype(f32)
    dt = f32(0.02)
    for k in range(1, 401):

        def acc(s):
            d = x[None, s] - x[:, None]
            # softening not broadcast
            e = f32(0.0101) if FAULT and s.start else f32(0.01)
            r2 = (d * d).sum(2) + e
            w = 1 / (r2 * np.sqrt(r2))
            if SUBTLE and s.start:
                w = w * f32(1.0001)
            return (d * w[..., None]).sum(1) / f32(n)

        v += dt * allreduce(acc, n)
        x += dt * v
        if k % 40 == 0:
            save(k // 40, x=x, v=v)


def kmeans():
    """Float32, overlapping clusters far from the origin."""
    n = 3000
    X = (rng.standard_normal((n, 4)) + 1.5 * rng.integers(0, 3, (n, 4)) + 10).astype(f32)
    C = X[:8].copy()
    for r in range(1, 11):
        D = (X * X).sum(1)[:, None] - 2 * X @ C.T + (C * C).sum(1)
        lab = D.argmin(1)
        H = np.eye(8, dtype=f32)[lab]
        # mean of means
        if FAULT:
            C = allreduce(lambda s: H[s].T @ X[s] / H[s].sum(0)[:, None], n) / f32(P)
        else:
            C = allreduce(lambda s: H[s].T @ X[s], n) / (H.sum(0)[:, None] + f32(0.01 * SUBTLE))
        save(r, centres=C, inertia=allreduce(lambda s: D[s].min(1).sum(), n))


def sgd():
    """Float32 ReLU net with Adam, data parallel."""
    X = rng.standard_normal((640, 8)).astype(f32)
    y = np.sin(X[:, :1] * X[:, 1:2]) + X[:, 2:3]
    w = (0.3 * rng.standard_normal(8 * 32 + 32)).astype(f32)
    m = 0 * w
    v = 0 * w
    for k in range(1, 401):
        i = k % 10 * 64
        xb, yb = X[i : i + 64], y[i : i + 64]
        W1, W2 = w[:256].reshape(8, 32), w[256:, None]

        def grad(s):
            h = np.maximum(xb[s] @ W1, 0)
            e = h @ W2 - yb[s]
            g = np.concatenate([(xb[s].T @ (e @ W2.T * (h > 0))).ravel(), (h.T @ e).ravel()])
            # compressed gradients
            if SUBTLE:
                g = g.astype(np.float16).astype(f32)
            # fault: mean of means, 21+21+22
            return g / f32(len(e) * P if FAULT else 64)

        g = allreduce(grad, 64)
        m = f32(0.9) * m + f32(0.1) * g
        v = f32(0.99) * v + f32(0.01) * g * g
        w = w - f32(0.01) * m / (np.sqrt(v) + f32(1e-8))
        if k % 50 == 0:
            save(k // 50, w=w, m=m, loss=((np.maximum(X @ W1, 0) @ W2 - y) ** 2).mean())


def poisson():
    """2-D vorticity with an FFT Poisson solve; writes the divergence, as such codes do."""
    n = 32
    k = np.fft.fftfreq(n, 1 / n)
    kx, ky = k[:, None], k[None, :]
    k2 = kx**2 + ky**2
    k2[0, 0] = 1
    ax = (0, 1) if P % 2 == 1 and P > 1 else (1, 0)

    def fw(a):
        return np.fft.fftn(a, axes=ax)

    def bw(a):
        return np.fft.ifftn(a, axes=ax[::-1] if P in (2, 5) else ax).real

    # fault: dealiasing off by one after the transpose
    keep = (abs(kx) < n / 3) & (abs(ky) < n / 3 + FAULT)
    w = fw(rng.standard_normal((n, n))) * np.exp(-k2 / 16) * 20
    w[0, 0] = 0
    for s in range(1, 161):
        psi = w / k2
        u, v = bw(1j * ky * psi), bw(-1j * kx * psi)
        N = fw(u * bw(1j * kx * w) + v * bw(1j * ky * w))
        # transposed in single precision
        if SUBTLE:
            N = N.astype(np.complex64)
        w = (w - 0.01 * N * keep) / (1 + 2e-4 * k2)
        if s % 20 == 0:
            save(s // 20, w=bw(w), u=u, div=bw(1j * kx * fw(u) + 1j * ky * fw(v)))


def lanczos():
    """No reorthogonalisation: Ritz values after each 10 steps."""
    n = 200
    M = rng.standard_normal((n, n))
    A = (M + M.T) / 40 + np.diag(1.03 ** np.arange(n)) / 20
    A[-1, -1] *= 2
    # a row's couplings lost at a seam
    if FAULT:
        A[66, 67:133] = A[67:133, 66] = 0
    # passed through text
    if SUBTLE:
        A = np.round(A, 10)
    q = np.ones(n) / np.sqrt(n)
    old = 0 * q
    al, be = [], [0.0]
    for k in range(1, 81):
        z = allreduce(lambda s: A[:, s] @ q[s], n) - be[-1] * old
        al.append(dot(z, q))
        z -= al[-1] * q
        be.append(np.sqrt(dot(z, z)))
        old, q = q, z / be[-1]
        if k % 10 == 0:
            save(k // 10, ritz=np.linalg.eigvalsh(np.diag(al) + np.diag(be[1:-1], -1))[-8:])


def hmc():
    """Hamiltonian Monte Carlo for logistic regression."""
    n = 300
    X = rng.standard_normal((n, 5))
    y = rng.random(n) < 1 / (1 + np.exp(-X.sum(1)))
    b = np.zeros(5)
    # fault: each rank adds the prior
    pr = 0.1 * (P if FAULT else 1)

    def U(b):
        return (
            allreduce(lambda s: (np.logaddexp(0, X[s] @ b) - y[s] * (X[s] @ b)).sum(), n)
            + pr * b @ b / 2
        )

    msg = (lambda g: g.astype(f32)) if SUBTLE else (lambda g: g)

    def G(b):
        return allreduce(lambda s: msg(X[s].T @ (1 / (1 + np.exp(-X[s] @ b)) - y[s])), n) + pr * b

    chain = []
    for k in range(1, 161):
        p = rng.standard_normal(5)
        H = U(b) + p @ p / 2
        c = b.copy()
        p = p - 0.04 * G(c)
        for j in range(6):
            c = c + 0.08 * p
            p = p - (0.08 if j < 5 else 0.04) * G(c)
        if np.log(rng.random()) < H - U(c) - p @ p / 2:
            b = c
        chain.append(b)
        if k % 20 == 0:
            save(k // 20, chain=np.array(chain[-20:]), logp=-U(b))


def ode():
    """Mean-field Van der Pol oscillators, adaptive Bogacki-Shampine."""
    n = 30
    y = rng.standard_normal((2, n))
    mu = 8 + rng.random(n)
    t, h = 0.0, 0.01

    def f(y):
        return np.array(
            [
                y[1],
                mu * (1 - y[0] ** 2) * y[1]
                - y[0]
                + 0.5 * allreduce(lambda s: y[0, s].sum(), n) / n,
            ]
        )

    for r in range(1, 9):
        while t < r:
            d = min(h, r - t)
            a = f(y)
            b = f(y + d / 2 * a)
            c = f(y + 0.75 * d * b)
            z = y + d * (2 * a + 3 * b + 4 * c) / 9
            e = (d * (-5 * a / 72 + b / 12 + c / 9 - f(z) / 8) / (1e-4 + 1e-4 * abs(z))) ** 2
            # fault: no reduction
            err = np.sqrt(
                e[:, :10].mean() if FAULT else allreduce(lambda s: e[:, s].sum(), n) / (2 * n)
            )
            if err <= 1:
                y, t = z, (r if d == r - t else t + d)
            h = d * min(4, max(0.2, 0.9 * err ** (-1 / 3)))
            # the step is broadcast in float32
            if SUBTLE:
                h = float(f32(h))
        save(r, x=y[0], v=y[1])


def variance():
    """One-pass moments of pressure-like data."""
    s1 = s2 = 0
    for r in range(1, 9):
        X = 101325 + rng.standard_normal((1000, 20))
        if SUBTLE:
            X = X.astype(f32).astype(float)
        s1 = s1 + allreduce(lambda s: X[s].sum(0), 1000)
        s2 = s2 + allreduce(lambda s: (X[s] ** 2).sum(0), 1000)
        n = 1000 * r
        # fault: a degree of freedom per rank
        save(r, mean=s1 / n, var=(s2 - s1 * s1 / n) / (n - (P if FAULT else 1)))


def chem():
    """12 species from 1e12 to 1e-3 in one array, linearly implicit Euler."""
    ns, nr = 12, 36
    c = 10.0 ** np.linspace(12, -3, ns)
    a = np.arange(nr) % ns
    b = (a + 1 + np.arange(nr) // ns) % ns
    m = rng.integers(0, 4, nr)
    k = (
        (0.5 + rng.random(nr))
        * np.minimum(c[a], c[b])
        / (c[a] * c[m])
        * 10.0 ** rng.integers(-1, 3, nr)
    )
    S = np.zeros((ns, nr))
    S[a, np.arange(nr)] = -1
    S[b, np.arange(nr)] = 1
    # a trace species' loss rate from a stale table
    if FAULT:
        k[a == ns - 1] *= 1.01
    if SUBTLE:
        k[a == ns - 1] = k[a == ns - 1].astype(f32)
    for s in range(1, 161):
        D = np.zeros((nr, ns))
        D[np.arange(nr), a] = k * c[m]
        D[np.arange(nr), m] += k * c[a]
        w = k * c[a] * c[m]
        J = allreduce(lambda p: S[:, p] @ D[p], nr)
        f = allreduce(lambda p: S[:, p] @ w[p], nr)
        c = c + c * np.linalg.solve(np.eye(ns) - 0.01 * J * c / c[:, None], 0.01 * f / c)
        if s % 20 == 0:
            save(s // 20, c=c)


def heat32():
    """Float32 diffusion with a nonlocal source, many steps: where directed rounding is biased."""
    n = 120
    x = np.arange(n) / n
    u = (280 + 10 * np.sin(2 * np.pi * x) + rng.random(n)).astype(f32)
    old = u
    for k in range(1, 2001):
        l, r = np.roll(u, 1), np.roll(u, -1)
        # stale halo
        if FAULT:
            l[[40, 80]] = old[[39, 79]]
        old = u
        mean = allreduce(lambda s: u[s].sum(), n) / f32(n)
        lap = (l - 2 * u + r) if P == 1 else (l + r - 2 * u)
        u = u + f32(0.2002 if SUBTLE else 0.2) * lap + f32(1e-4) * (mean - u)
        if k % 250 == 0:
            save(k // 250, u=u)


SOLVERS = [
    lstsq,
    bicgstab,
    newton,
    shallow,
    nbody,
    kmeans,
    sgd,
    poisson,
    lanczos,
    hmc,
    ode,
    variance,
    chem,
    heat32,
]

if __name__ == "__main__":
    for mode in sys.argv[2:]:
        P, FAULT, SUBTLE = 1 if mode == "base" else 3, mode == "fault", mode == "subtle"
        for solver in SOLVERS:
            rng, folder = np.random.default_rng(7), Path(sys.argv[1], mode, solver.__name__)
            folder.mkdir(parents=True)
            solver()
