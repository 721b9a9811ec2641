"""Custom rules for a scaled sine, sound and faulty, each for torch and most for JAX too."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


def normal(*shape, dtype="f8"):
    return lambda random: random.normal(size=shape).astype(dtype)


class Plant(NamedTuple):
    """The function `scale * sin(x)`, or its sum, with a backward pass that may be at fault."""

    point: Callable = normal(12)
    factor: object = 1.0
    """What the gradient is multiplied by."""
    shift: object = 0.0
    """What is added to the derivative."""
    scale: object = 1.0
    summed: bool = False
    value_shift: float = 0.0
    """What the rule adds to the value."""
    backward: Callable | None = None
    """For torch alone: takes the saved input and the cotangent."""
    leaves_undefined: bool = False

    @property
    def needs_torch(self):
        return bool(self.backward) or self.leaves_undefined

    @property
    def is_sound(self):
        changed = np.any(self.factor != 1) or np.any(self.shift) or self.value_shift
        return not (changed or self.needs_torch)

    def value(self, library, x):
        y = library.asarray(self.scale, dtype=x.dtype) * library.sin(x)
        return y.sum() if self.summed else y

    def gradient(self, library, x, w):
        factor, scale, shift = (
            library.asarray(one, dtype=x.dtype) for one in (self.factor, self.scale, self.shift)
        )
        return w * (factor * scale * library.cos(x) + shift)

    def in_torch(self):
        import torch

        class Rule(torch.autograd.Function):
            @staticmethod
            def forward(context, x):
                context.x = x.detach().clone()
                context.set_materialize_grads(not self.leaves_undefined)
                return self.value(torch, x) + (self.value_shift if x.requires_grad else 0)

            @staticmethod
            def backward(context, w):
                if self.backward:
                    return self.backward(context.x, w)
                return self.gradient(torch, context.x, w)

        return Rule.apply

    def in_jax(self):
        import jax

        f = jax.custom_vjp(lambda x: self.value(jax.numpy, x))
        f.defvjp(
            lambda x: (self.value(jax.numpy, x) + self.value_shift, x),
            lambda x, w: (self.gradient(jax.numpy, x, w),),
        )
        return f


def but(shape, index, value, others=1.0):
    values = np.full(shape, others)
    values[index] = value
    return values


def as_if_contiguous(tensor):
    return tensor.as_strided(tensor.shape, (tensor.shape[1], 1))


def wrong_without_a_graph(x, w):
    import torch

    return w * x.cos() * (1 if torch.is_grad_enabled() else -1)


def transposed(random):
    return random.normal(size=(3, 4)).T


SINGLE, LARGE = normal(12, dtype="f4"), normal(200, 100, dtype="f4")
UNEVEN = but(12, 5, 1.0, others=1e7)

PLANTS = {
    "sound": Plant(),
    "sound, transposed": Plant(transposed),
    "sound, of uneven sizes": Plant(scale=UNEVEN),
    "sound, of uneven sizes and summed": Plant(scale=UNEVEN, summed=True),
    "sound, with a part that is zero": Plant(scale=but(12, slice(4), 0.0)),
    "sound, in float32": Plant(SINGLE),
    "sound and large, in float32": Plant(LARGE),
    "sound, large and summed, in float32": Plant(LARGE, summed=True),
    "0.05% too large": Plant(factor=1.0005),
    "one element 0.5% too large": Plant(factor=but(12, 5, 1.005)),
    "a small element 1% too large": Plant(scale=UNEVEN, factor=but(12, 5, 1.01)),
    "a small element of a sum 5% too large": Plant(
        scale=UNEVEN, factor=but(12, 5, 1.05), summed=True
    ),
    "1e-4 in place of zero": Plant(scale=but(12, 5, 0.0, 1e5), shift=but(12, 5, 1e-4, 0.0)),
    "tiny, and of the other sign": Plant(scale=1e-9, factor=-1.0),
    "a wrong value": Plant(value_shift=1e-3),
    "wrong without a graph": Plant(backward=wrong_without_a_graph),
    "ignores the input's strides": Plant(
        transposed, backward=lambda x, w: w * as_if_contiguous(x).cos()
    ),
    "ignores the cotangent's strides": Plant(
        normal(3, 4), backward=lambda x, w: as_if_contiguous(w) * x.cos()
    ),
    "writes to what it saved": Plant(backward=lambda x, w: w * x.cos_()),
    "cannot take an undefined cotangent": Plant(leaves_undefined=True),
    "5% too large, in float32": Plant(SINGLE, factor=1.05),
    "a wrong value, in float32": Plant(SINGLE, value_shift=0.05),
    "a tail of zeros, in float32": Plant(LARGE, but((200, 100), np.s_[-1, -4:], 0.0), summed=True),
    "a tail of the other sign, in float32": Plant(LARGE, but((200, 100), np.s_[-1, -4:], -1.0)),
    "a last column 20% too large, in float32": Plant(
        LARGE, but((200, 100), np.s_[:, -1], 1.2), summed=True
    ),
    "zeros in the middle, in float32": Plant(
        LARGE, but((200, 100), np.s_[77, 40:44], 0.0), summed=True
    ),
}
