"""Operations whose gradient the user writes."""

from collections.abc import Sequence
from typing import Any

from tensorkiln.core.errors import DTypeError
from tensorkiln.core.primitive import Derivatives
from tensorkiln.core.values import Value
from tensorkiln.transforms.custom import Pullback, call_with_derivative
from tensorkiln.transforms.tape import Tracked

from ..core.tensor.promotion import as_value
from ..tensor import Tensor, wrap


class Function:
    """Subclass this with `forward` and `backward`, and call an instance on tensors.

    `forward` may keep tensors on `self` for `backward`, so make a new instance for each call.
    """

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Compute a tensor or a tuple of them. Its gradient is what `backward` says."""
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    def backward(self, *output_grads: Any) -> Any:
        """Map one gradient per output to one per input. None stands for no gradient, in both."""
        raise NotImplementedError(f"{type(self).__name__} must define backward")

    def __call__(self, *args: Tensor) -> Any:
        label = type(self).__name__
        for arg in args:
            if not isinstance(arg, Tensor):
                raise DTypeError(
                    f"{label}: inputs must be tensors, not {type(arg).__name__}; "
                    "give other settings to the constructor"
                )
        operands = [arg.value for arg in args]
        # Emptied by the first run. A transform may run `forward` again, which must not change the inputs.
        inputs, count = list(args), len(args)
        container: list[type] = []

        def pullback(grads: Derivatives) -> Derivatives:
            found = self.backward(*[None if grad is None else wrap(grad) for grad in grads])
            listed = found if isinstance(found, tuple | list) else [found]
            return [None if grad is None else as_value(grad) for grad in listed] + [None] * (
                count - len(listed)
            )

        def run(*values: Value) -> tuple[Sequence[Value], Pullback]:
            outputs = _forward(self, inputs, values) if inputs else self.forward(*map(wrap, values))
            inputs.clear()
            container[:] = [kind for kind in (tuple, list) if isinstance(outputs, kind)]
            return list(map(as_value, outputs if container else [outputs])), pullback

        results = list(map(wrap, call_with_derivative(label, run, operands)))
        return container[0](results) if container else results[0]


def _forward(function: Function, inputs: Sequence[Tensor], values: Sequence[Value]) -> Any:
    """Call `forward` on `values`, so that it sees the inputs' classes and attributes, and can change them."""
    direct = [
        x.value is value or (type(x.value) is Tracked and x.value.value is value)
        for x, value in zip(inputs, values, strict=True)
    ]
    if not all(direct):
        return function.forward(*map(wrap, values))
    tracked = [x.value for x in inputs if type(x.value) is Tracked]
    if len({recorder for x in tracked for recorder in x.node.recorders if recorder.recording}) > 1:
        # One manager may differentiate the other's backward pass, so what `forward` saves must be tracked.
        return function.forward(*inputs)
    stand_ins = [
        x if x.value is value else _stand_in(x, value) for x, value in zip(inputs, values, strict=True)
    ]
    outputs = function.forward(*stand_ins)
    for x, stand_in, value in zip(inputs, stand_ins, values, strict=True):
        if stand_in.value is not value:
            x.value = stand_in.value
    return outputs


def _stand_in(tensor: Tensor, value: Value) -> Tensor:
    other = object.__new__(type(tensor))
    other.__dict__, other.value = tensor.__dict__, value
    return other
