"""Let ``torch.compile`` see the networks, which take and give tensors, and not the NumPy code around them."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar, cast

import torch

T = TypeVar("T")
Method = TypeVar("Method", bound=Callable[..., Any])
_compiler: ContextVar[Any] = ContextVar("compiler", default=None)


def on_host(method: Method) -> Method:
    """Keep the compiler out of a method, but for the networks that it calls through ``compiled``."""

    @wraps(method)
    def run(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return torch.compiler.disable(_set_compiler_aside, recursive=False)(method, args, kwargs)
        return method(*args, **kwargs)

    return cast(Method, run)


def is_compiled() -> bool:
    """Say whether the caller was reached through ``torch.compile``."""
    return _compiler.get() is not None


def compiled(network: Callable[..., T], *inputs: Any) -> T:
    """Call a network, under the caller's ``torch.compile`` if there is one."""
    if not is_compiled():
        return network(*inputs)
    switch = torch._C._dynamo.eval_frame.set_eval_frame
    before = switch(_compiler.get())
    try:
        return network(*inputs)
    finally:
        switch(before)


def _set_compiler_aside(method: Callable[..., T], args: Any, kwargs: Any) -> T:
    # torch.compiler.disable would forget the user's backend and options, which torch offers no public way to ask for.
    switch = torch._C._dynamo.eval_frame.set_eval_frame
    compiler = switch(None)
    token = _compiler.set(compiler)
    try:
        return method(*args, **kwargs)
    finally:
        _compiler.reset(token)
        switch(compiler)
