"""Operations whose gradient the user writes."""

from collections.abc import Sequence
from typing import Any

from tensorkiln.core.errors import DTypeError
from tensorkiln.core.primitive import Derivatives
from tensorkiln.core.values import Value
from tensorkiln.transforms.custom import Pullback, call_with_derivative

from ..core.tensor.promotion import as_value
from ..tensor import Tensor, wrap


class Function:
    """Subclass this with `forward` and `backward`, and call an instance on tensors.

    `forward` may keep tensors on `self` for `backward`, so make a new instance for each call.
    """

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Compute a tensor or a tuple of them. Nothing in here is recorded."""
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    def backward(self, *output_grads: Any) -> Any:
        """Map one gradient per output to one per input. None stands for no gradient, in both."""
        raise NotImplementedError(f"{type(self).__name__} must define backward")

    def __call__(self, *args: Tensor) -> Any:
        label, single = type(self).__name__, False
        for arg in args:
            if not isinstance(arg, Tensor):
                raise DTypeError(
                    f"{label}: inputs must be tensors, not {type(arg).__name__}; "
                    "give other settings to the constructor"
                )

        def pullback(grads: Derivatives) -> Derivatives:
            found = self.backward(*[None if grad is None else wrap(grad) for grad in grads])
            several = isinstance(found, tuple | list)
            return [None if grad is None else as_value(grad) for grad in (found if several else [found])]

        def run(*values: Value) -> tuple[Sequence[Value], Pullback]:
            nonlocal single
            outputs = self.forward(*map(wrap, values))
            single = not isinstance(outputs, tuple | list)
            return list(map(as_value, [outputs] if single else outputs)), pullback

        results = tuple(map(wrap, call_with_derivative(label, run, [arg.value for arg in args])))
        return results[0] if single else results
