"""Torch's standard tools. Each takes a function from a tensor to a tensor and a float64 point, and gives a tensor.

A tool draws the same directions for any two functions of the same shapes. It moves the point by at most a twentieth,
and keeps its signs, zeros and infinities.
"""

import torch
from torch import func
from torch.autograd import forward_ad, functional
from torch.utils.checkpoint import checkpoint


def direction(like, seed=0):
    """Irregular numbers from 0.5 to 1.5. They are not random, since `vmap` refuses to draw any."""
    steps = torch.arange(1, like.numel() + 1, dtype=torch.float64, device="cpu")
    return (1 + torch.sin(steps * steps + seed) / 2).reshape(like.shape).to(like.dtype)


def examples(x, dim=0):
    return torch.stack([x, x * 0.95, x * (1 - direction(x) / 30)], dim)


def scalar(f):
    """A loss. It is not linear, so that higher derivatives also pass through the gradient that reaches `f`."""

    def loss(x):
        y = f(x)
        y = y.masked_fill(y.isinf(), 0)
        return (direction(y, 1) * (y + y.sin() / 4)).sum()

    return loss


def finite(f):
    """`f` with 0 for its infinite entries, whose derivatives plain torch leaves undefined."""
    return lambda x: (y := f(x)).masked_fill(y.isinf(), 0)


def flat(*tensors):
    return torch.cat([x.flatten() for x in tensors])


def leaf(x):
    return x.clone().requires_grad_()


def value_and_gradient(f, x):
    x = leaf(x)
    y = f(x)
    scalar(lambda y: y)(y).backward()
    return flat(y.detach(), x.grad)


def forward_mode(f, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(finite(f)(forward_ad.make_dual(x, direction(x)))).tangent


def forward_over_reverse(f, x):
    x = leaf(x)
    with forward_ad.dual_level():
        (gradient,) = torch.autograd.grad(scalar(f)(forward_ad.make_dual(x, direction(x))), x)
        return forward_ad.unpack_dual(gradient).tangent


def dual_seed(f, x):
    """Forward mode through the backward pass alone."""
    y = finite(f)(x := leaf(x))
    with forward_ad.dual_level():
        (gradient,) = torch.autograd.grad(y, x, forward_ad.make_dual(direction(y), direction(y, 1)))
        return flat(*forward_ad.unpack_dual(gradient))


def mapped_seeds(f, x):
    """`vmap` over the backward pass alone."""
    y = finite(f)(x := leaf(x))
    return func.vmap(lambda seed: torch.autograd.grad(y, x, seed, retain_graph=True)[0])(examples(direction(y)))


def third_derivative(f, x):
    y = scalar(f)(x := leaf(x))
    for order in range(3):
        (gradient,) = torch.autograd.grad(y, x, create_graph=True)
        y = (gradient * direction(x, order)).sum()
    return gradient.detach()


def along(f, seed):
    return lambda x: func.jvp(f, (x,), (direction(x, seed),))[1]


def gradient_through_vmap(f, x):
    return value_and_gradient(func.vmap(f), examples(x))


def autocast(f, x):
    """The forward pass in float32 under autocast, and the backward pass outside it."""
    return value_and_gradient(torch.autocast("cpu", dtype=torch.bfloat16)(f), x.float())


def autocast_throughout(f, x):
    with torch.autocast("cpu", dtype=torch.bfloat16):
        return flat(value_and_gradient(f, x.float()), func.grad(scalar(f))(x.float()))


def compiled(backend):
    def tool(f, x):
        torch.compiler.reset()
        return value_and_gradient(torch.compile(lambda x: f(x * 1) * 1, backend=backend), x)

    return tool


def changed_in_place(f, x):
    return value_and_gradient(lambda x: f(x * 1).mul_(2), x)


def another_default_device(f, x):
    with torch.device("meta"):
        return value_and_gradient(f, x)


def inference_mode(f, x):
    with torch.inference_mode():
        return f(x.clone())


TOOLS = {
    "grad": value_and_gradient,
    "forward_ad": forward_mode,
    "forward over reverse": forward_over_reverse,
    "dual seed": dual_seed,
    "mapped seeds": mapped_seeds,
    "jvp": lambda f, x: functional.jvp(finite(f), x, direction(x))[1],
    "hvp": lambda f, x: functional.hvp(scalar(f), x, direction(x))[1],
    "vhp": lambda f, x: functional.vhp(scalar(f), x, direction(x))[1],
    "hessian": lambda f, x: functional.hessian(scalar(f), x),
    "vectorized jacobian": lambda f, x: functional.jacobian(finite(f), x, vectorize=True),
    "vectorized forward jacobian": lambda f, x: functional.jacobian(
        finite(f), x, vectorize=True, strategy="forward-mode"
    ),
    "vectorized hessian": lambda f, x: functional.hessian(scalar(f), x, vectorize=True),
    "third derivative": third_derivative,
    "func.grad": lambda f, x: func.grad(scalar(f))(x),
    "func.jvp": lambda f, x: along(finite(f), 0)(x),
    "func.jvp twice": lambda f, x: along(along(scalar(f), 0), 1)(x),
    "vmap": lambda f, x: func.vmap(f)(examples(x)),
    "vmap twice": lambda f, x: func.vmap(func.vmap(f, in_dims=-1))(examples(examples(x, -1))),
    "jacrev": lambda f, x: func.jacrev(finite(f))(x),
    "jacfwd": lambda f, x: func.jacfwd(finite(f))(x),
    "func.hessian": lambda f, x: func.hessian(scalar(f))(x),
    "per-example gradients": lambda f, x: func.vmap(func.grad(scalar(f)))(examples(x)),
    "gradient through vmap": gradient_through_vmap,
    "autocast": autocast,
    "autocast throughout": autocast_throughout,
    "compile, eager": compiled("eager"),
    "compile, aot_eager": compiled("aot_eager"),
    "checkpoint": lambda f, x: value_and_gradient(lambda x: checkpoint(f, x, use_reentrant=False), x),
    "changed in place": changed_in_place,
    "another default device": another_default_device,
    "inference mode": inference_mode,
}
#: These work in float32. A twin is run under the tool named here instead, since autocast would lower its accuracy.
IN_FLOAT32 = {
    "autocast": value_and_gradient,
    "autocast throughout": lambda f, x: flat(value_and_gradient(f, x), func.grad(scalar(f))(x)),
}
