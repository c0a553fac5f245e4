"""Recording computations and sending their gradients to attached tensors."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, Self, TypeAlias

import numpy as np

from tensorkiln.core import host_state
from tensorkiln.core.dtypes import FLOATS
from tensorkiln.core.errors import ArgumentError, DTypeError
from tensorkiln.core.primitive import overwrite
from tensorkiln.core.values import Value
from tensorkiln.prims.broadcast import full, zeros_like
from tensorkiln.prims.elementwise import add
from tensorkiln.prims.shape import reshape
from tensorkiln.transforms.tape import Recorder, Tracked, settled

from ..core.tensor.promotion import as_value
from ..tensor import Tensor

Callback: TypeAlias = Callable[[Tensor, Tensor], Tensor]

_backwarding: ContextVar[GradManager | None] = ContextVar("backwarding", default=None)


def get_backwarding_grad_manager() -> GradManager | None:
    """The manager whose `backward` is running, for callbacks to find."""
    return _backwarding.get()


class JointCallback:
    """A callback that `backward` calls once, with the gradients of all the tensors that have it."""

    def apply_to_all(self, positions: Sequence[int], grads: Sequence[Tensor]) -> list[Tensor]:
        """New gradients. `positions` say which of the attached tensors these belong to."""
        raise NotImplementedError


class _Recordings:
    """The managers that are recording, for exchanges between ranks. See `tensorkiln.distributed.ties`."""

    def __init__(self) -> None:
        self.managers: weakref.WeakSet[GradManager] = weakref.WeakSet()

    def _active(self) -> list[tuple[GradManager, Recorder]]:
        return [(m, m._recorder) for m in self.managers if m._recorder is not None and m._recorder.recording]

    def follow(self, value: Value) -> bool:
        return any(recorder.follows(value) for _, recorder in self._active())

    def anchors(self) -> list[Value]:
        return [recorder.watch(np.zeros((), np.float32)) for _, recorder in self._active()]

    def must_visit(self, value: Value) -> None:
        for manager, _ in self._active():
            manager._visits.append(value)


recordings = _Recordings()


class GradManager:
    """Records what happens to attached tensors, and adds their gradients to `.grad` on `backward`.

    Managers may nest or overlap. One that is still recording sees the backward pass of another,
    which gives higher derivatives.
    """

    def __init__(self) -> None:
        # By id, since tensors compare elementwise. Attaching does not keep a tensor alive.
        self._attached: dict[int, tuple[weakref.ref[Tensor], list[Callback]]] = {}
        self._recorder: Recorder | None = None
        self._sources: dict[int, Tracked] = {}
        self._visits: list[Value] = []

    def attach(
        self, tensors: Tensor | Iterable[Tensor], callbacks: Callback | Iterable[Callback] | None = None
    ) -> Self:
        """Ask for gradients of `tensors`. Each callback maps (tensor, gradient) to a new gradient."""
        added = [] if callbacks is None else [callbacks] if callable(callbacks) else list(callbacks)
        for tensor in [tensors] if isinstance(tensors, Tensor) else tensors:
            if not isinstance(tensor, Tensor):
                raise DTypeError(f"GradManager.attach: expected tensors, not {type(tensor).__name__}")
            if tensor.dtype not in FLOATS:
                raise DTypeError(f"GradManager.attach: only float tensors have gradients, not {tensor.dtype}")
            key = id(tensor)
            if key not in self._attached:
                self._attached[key] = self._weak_reference(tensor), []
                self._watch(tensor)
            self._attached[key][1].extend(added)
        return self

    def _weak_reference(self, tensor: Tensor) -> weakref.ref[Tensor]:
        manager, key = weakref.ref(self), id(tensor)

        def forget(_: object) -> None:
            if (alive := manager()) is not None:
                alive._attached.pop(key, None)
                alive._sources.pop(key, None)

        return weakref.ref(tensor, forget)

    def attached_tensors(self) -> list[Tensor]:
        """The attached tensors that still exist."""
        tensors = [reference() for reference, _ in list(self._attached.values())]
        return [tensor for tensor in tensors if tensor is not None]

    def _watch(self, tensor: Tensor) -> None:
        if self._recorder is not None and tensor.value.dtype in FLOATS:
            tensor.value = self._sources[id(tensor)] = self._recorder.watch(tensor.value)

    def record(self) -> None:
        """Start recording. `with manager:` does this, and `release` at the end."""
        if self._recorder is not None:
            raise RuntimeError("GradManager.record: already recording; call backward or release first")
        host_state.depend_on(self, _gradients_held)
        self._recorder = Recorder()
        recordings.managers.add(self)
        for tensor in self.attached_tensors():
            self._watch(tensor)

    def release(self) -> None:
        """Stop recording, and free what was saved for the backward pass."""
        if self._recorder is not None:
            self._recorder.release()
            self._recorder = None
            self._sources.clear()
            self._visits.clear()
            for tensor in self.attached_tensors():
                tensor.value = settled(tensor.value)

    def backward(self, y: Tensor | Sequence[Tensor] | None = None, dy: Any = None) -> None:
        """Add the gradients of `y`, weighted by `dy` or by ones, to the attached tensors; then release."""
        recorder = self._recorder
        if recorder is None:
            raise RuntimeError(
                "GradManager.backward: nothing is recorded; compute the loss inside `with manager:`, "
                "and call backward once per recording"
            )
        token = _backwarding.set(self)
        try:
            recorder.recording = False
            outputs, cotangents = _seeds(y, dy)
            outputs += self._visits
            cotangents += map(zeros_like, self._visits)
            sources = self._sources.copy()
            grads = recorder.gradients(outputs, cotangents, list(sources.values()))
            held: _Held = {}
            for position, (key, grad) in enumerate(zip(sources, grads, strict=True)):
                if grad is not None and key in self._attached:
                    reference, callbacks = self._attached[key]
                    if (tensor := reference()) is not None:
                        _deliver(position, tensor, Tensor.wrap(grad), callbacks, held)
            while held:
                joint = next(iter(held))
                positions, tensors, given, rests = zip(*held.pop(joint), strict=True)
                for entry in zip(
                    positions, tensors, joint.apply_to_all(positions, given), rests, strict=True
                ):
                    _deliver(*entry, held)
        finally:
            _backwarding.reset(token)
            self.release()

    def __enter__(self) -> Self:
        self.record()
        return self

    def __exit__(self, exc_type: object, exc_val: object, exc_tb: object) -> None:
        self.release()

    def __or__(self, other: GradManager | GradManagerGroup) -> GradManagerGroup:
        return GradManagerGroup([self]).merge_with(other)

    __ror__ = __or__


class GradManagerGroup:
    """Managers that one `with` statement starts and releases together. `a | b` makes one."""

    def __init__(self, gms: Iterable[GradManager]) -> None:
        self._gms = list(gms)
        self._started = contextlib.ExitStack()

    def merge_with(self, other: GradManager | GradManagerGroup) -> GradManagerGroup:
        """A group of these managers and `other`."""
        if not isinstance(other, GradManager | GradManagerGroup):
            raise DTypeError(f"cannot group a GradManager with a {type(other).__name__}")
        return GradManagerGroup(self._gms + ([other] if isinstance(other, GradManager) else other._gms))

    __or__ = __ror__ = merge_with

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as started:
            for manager in self._gms:
                started.enter_context(manager)
            self._started = started.pop_all()
        return self

    def __exit__(self, exc_type: object, exc_val: object, exc_tb: object) -> None:
        self._started.close()


# Gradients that wait for a joint callback, each with its position, its tensor and the callbacks that follow.
_Held: TypeAlias = dict[JointCallback, list[tuple[int, Tensor, Tensor, list[Callback]]]]


def _deliver(position: int, tensor: Tensor, grad: Tensor, callbacks: list[Callback], held: _Held) -> None:
    for index, callback in enumerate(callbacks):
        if isinstance(callback, JointCallback):
            held.setdefault(callback, []).append((position, tensor, grad, callbacks[index + 1 :]))
            return
        grad = callback(tensor, grad)
    if tensor.grad is None:
        tensor.grad = grad
    else:
        overwrite(add, (tensor.grad,), as_value(grad, tensor.grad.dtype))


def _gradients_held(manager: GradManager) -> list[int]:
    return [id(tensor.grad) for tensor in manager.attached_tensors()]


def _seeds(y: Tensor | Sequence[Tensor] | None, dy: Any) -> tuple[list[Value], list[Value]]:
    ys = [] if y is None else list(y) if isinstance(y, list | tuple) else [y]
    outputs = []
    for tensor in ys:
        if not isinstance(tensor, Tensor):
            raise DTypeError(f"GradManager.backward: expected tensors, not {type(tensor).__name__}")
        outputs.append(tensor.value)
    if dy is None:
        return outputs, [full(output.shape, 1, output.dtype) for output in outputs]
    dys = list(dy) if isinstance(dy, list | tuple) else [dy]
    if len(dys) != len(outputs):
        raise ArgumentError(
            f"GradManager.backward: {len(dys)} gradients were given for {len(outputs)} tensors"
        )
    return outputs, list(map(_seed, dys, outputs))


def _seed(grad: Any, output: Value) -> Value:
    value = as_value(grad, output.dtype)
    # MegEngine does not tell a scalar from a vector of one element.
    return reshape(value, output.shape) if value.size == output.size == 1 else value
