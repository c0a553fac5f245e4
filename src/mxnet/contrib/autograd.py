"""The interface that came before `mx.autograd`, in which recording and training are one mode."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from .. import autograd
from .._host_arrays import as_list
from ..autograd import mark_variables as mark_variables


def set_is_training(is_train: bool) -> bool:
    """Switch recording and training together, and return whether training was on."""
    autograd.set_recording(is_train)
    return autograd.set_training(is_train)


class TrainingStateScope(autograd._RecordingStateScope):
    def __init__(self, enter_state: bool) -> None:
        super().__init__(enter_state, enter_state)


train_section = functools.partial(TrainingStateScope, True)
test_section = functools.partial(TrainingStateScope, False)


def backward(outputs: Any, out_grads: Any = None, retain_graph: bool = False) -> None:
    autograd.backward(outputs, out_grads, retain_graph)


def compute_gradient(outputs: Any) -> None:
    autograd.backward(outputs)


def grad_and_loss(func: Callable[..., Any], argnum: int | Sequence[int] | None = None) -> Callable[..., Any]:
    """A function that gives the gradients of the arguments at `argnum`, or of all, and `func`'s result."""

    @functools.wraps(func)
    def both(*args: Any) -> tuple[list[Any], Any]:
        variables = args if argnum is None else [args[at] for at in as_list(argnum)]
        for variable in variables:
            variable.attach_grad()
        with autograd.record():
            outputs = func(*args)
        autograd.backward(outputs)
        return [variable.grad for variable in variables], outputs

    return both


def grad(func: Callable[..., Any], argnum: int | Sequence[int] | None = None) -> Callable[..., Any]:
    """`grad_and_loss` without the loss."""
    both = grad_and_loss(func, argnum)
    return functools.wraps(func)(lambda *args: both(*args)[0])
