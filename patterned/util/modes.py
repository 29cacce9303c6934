"""Decorators that keep autocast, `torch.compile` and another default device out of our code.

A backward pass runs in whatever modes surround `backward()`, so a `Function.backward` needs them too.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar, cast

import torch
from torch.utils._python_dispatch import _disable_current_modes

from ..errors import PatternedError

Function = TypeVar("Function", bound=Callable[..., Any])

_BUILT = {"cpu": True, "cuda": torch.backends.cuda.is_built(), "mps": torch.backends.mps.is_built()}
_DEVICE_TYPES = [name for name, built in (_BUILT | {"xpu": torch.version.xpu}).items() if built]
_IS_SUSPENDED = ContextVar("autocast_is_suspended", default=False)


def autocast_is_on() -> bool:
    """Whether autocast is on for any type of device."""
    return True in map(torch.is_autocast_enabled, _DEVICE_TYPES)


def under_autocast() -> bool:
    """Whether the user has it on, though `without_autocast` may have turned it off since."""
    return autocast_is_on() or _IS_SUSPENDED.get()


def without_autocast(function: Function) -> Function:
    """Have a function compute in the dtypes of its tensors, whatever autocast is set to."""

    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        if not autocast_is_on():
            return function(*arguments, **options)
        with ExitStack() as modes:
            modes.callback(_IS_SUSPENDED.reset, _IS_SUSPENDED.set(True))
            for device_type in filter(torch.is_autocast_enabled, _DEVICE_TYPES):
                modes.enter_context(torch.autocast(device_type, enabled=False))
            return function(*arguments, **options)

    return cast(Function, call)


def uncompiled(function: Function) -> Function:
    """Have `torch.compile` end its graph at a function, and run it as it is. Put this decorator outermost.

    The compiler would turn the NumPy of our planning into torch operations. `torch.compiler.disable` prevents that,
    but imports the compiler, which takes seconds. So it is applied only once something else has imported it.
    """
    disabled = None

    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        nonlocal disabled
        if disabled is None:
            if "torch._dynamo" not in sys.modules:
                return function(*arguments, **options)
            disabled = torch.compiler.disable(function)
        return disabled(*arguments, **options)

    _hide_from_compiler(call)
    return cast(Function, call)


def shielded(function: Function) -> Function:
    """Both of the above, and new tensors are on the host unless they name a device."""

    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        if not torch._C._len_torch_function_stack():  # which is where a default device would be
            return function(*arguments, **options)
        with torch.device("cpu"):
            return function(*arguments, **options)

    return cast(Function, uncompiled(without_autocast(call)))


def _hide_from_compiler(wrapper: Any) -> None:
    """Keep a wrapper from being inlined, or compiled once for each function that shares its code."""
    wrapper._torchdynamo_disable = True
    only_inlined(wrapper)


def only_inlined(function: Function) -> Function:
    """Let `torch.compile` follow a function as part of its caller's graph, but never start a graph at it."""
    frames: Any = torch._C._dynamo.eval_frame
    if hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.DEFAULT)
        frames.set_code_exec_strategy(function.__code__, skip)
    else:  # torch 2.6
        frames.skip_code(function.__code__)
    return function


def constant_when_compiled(function: Function) -> Function:
    """`torch.compiler.assume_constant_result`, which would import the compiler."""
    cast(Any, function)._dynamo_marked_constant = True
    return function


def end_graph(message: str) -> None:
    """End the graph that is being traced. Where it must be whole, that is an error with this message."""
    if torch.compiler.is_dynamo_compiling():
        from torch._dynamo.comptime import comptime

        comptime(_break_with_message)
    elif torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None:  # not just in another thread
        raise PatternedError(message)


def _break_with_message(compiler: Any) -> None:
    compiler.graph_break(compiler.get_local("message").as_python_constant())


def is_exporting() -> bool:
    """Whether the trace that is running is for `torch.export`. Not for code that Dynamo reads."""
    if hasattr(torch.compiler, "is_exporting"):
        return torch.compiler.is_exporting()
    from torch._dynamo.symbolic_convert import tls  # torch 2.6, which sets `is_compiling` only if it is not strict

    return torch.compiler.is_compiling() or tls.current_tx.export


@contextmanager
def untraced() -> Iterator[None]:
    """A context in which new tensors are real, and stay out of the graph that is being traced."""
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        yield


def uncompile_methods(cls: type[Any], leaving: Collection[str] = ()) -> None:
    """Apply `uncompiled` to the public methods and operators that a class defines."""
    for name, member in list(vars(cls).items()):
        if name in leaving or (name.startswith("_") and not name.endswith("__")):
            continue
        if inspect.isfunction(member):
            setattr(cls, name, uncompiled(member))
        elif isinstance(member, classmethod):
            setattr(cls, name, classmethod(uncompiled(member.__func__)))
        elif isinstance(member, property) and member.fget is not None:
            setattr(cls, name, member.getter(uncompiled(member.fget)))
