"""Functions and modules of the kernel language, which become LLVM IR as text."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, TypeVar

from .target import Target
from .types import I32, I64, Type
from .values import Ptr, Val

Held = TypeVar("Held", Val, Ptr)


class Variable(Generic[Held]):
    """A mutable value or pointer. LLVM keeps it in a register."""

    def __init__(self, first: Held) -> None:
        self._model: Held = first
        self._spelling = "ptr" if isinstance(first, Ptr) else str(first.type)
        self._slot = first.function.reserve(self._spelling)
        self.set(first)

    def get(self) -> Held:
        model = self._model
        name = model.function.emit(I64, f"load {self._spelling}, ptr {self._slot}").name
        if isinstance(model, Ptr):
            return Ptr(model.function, model.element, name)
        return Val(model.function, model.type, name)

    def set(self, value: Held) -> None:
        self._model.function.statement(f"store {self._spelling} {value.name}, ptr {self._slot}")


class Module:
    """Functions that are compiled together."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.functions: list[Function] = []
        self.declarations: dict[str, str] = {}

    def __str__(self) -> str:
        defined = {function.name for function in self.functions}
        declared = [text for name, text in self.declarations.items() if name not in defined]
        # Without this attribute, LLVM splits 512-bit vectors on most processors that have them.
        attributes = f'attributes #0 = {{ nounwind "min-legal-vector-width"="{32 * self.target.lanes}" }}'
        return "\n".join([*declared, *map(str, self.functions), attributes])


class Function:
    """A function under construction. Parameters are 64-bit integers, which may hold addresses."""

    def __init__(self, module: Module, name: str, arity: int, result: Type | None = None) -> None:
        self.module, self.name, self.result, self.target = module, name, result, module.target
        self.parameters = [Val(self, I64, f"%p{position}") for position in range(arity)]
        self._ids = itertools.count()
        self._entry: list[str] = []
        self._body: list[str] = []
        module.functions.append(self)

    def __str__(self) -> str:
        head = f"define {self.result or 'void'} @{self.name}({', '.join(map(str, self.parameters))}) #0 {{"
        return "\n".join([head, *self._entry, *self._body, "unreachable" if self.result else "ret void", "}"])

    def statement(self, text: str) -> None:
        self._body.append(text)

    def emit(self, type: Type, instruction: str) -> Val:
        name = f"%v{next(self._ids)}"
        self._body.append(f"{name} = {instruction}")
        return Val(self, type, name)

    @contextlib.contextmanager
    def at_entry(self) -> Iterator[None]:
        """Put instructions at the start of the function, so that their values are visible everywhere."""
        body, self._body = self._body, self._entry
        yield
        self._body = body

    def reserve(self, spelling: str) -> str:
        with self.at_entry():
            return self.emit(I64, f"alloca {spelling}").name

    # Values

    def constant(self, number: float, type: Type = I64) -> Val:
        return Val(self, type, type.literal(number))

    def integer(self, value: Val | int) -> Val:
        return value if isinstance(value, Val) else self.constant(value)

    def vector(self, numbers: Sequence[float], element: Type) -> Val:
        lanes = ", ".join(f"{element} {element.literal(number)}" for number in numbers)
        return Val(self, element.times(len(numbers)), f"<{lanes}>")

    def pack(self, scalars: Sequence[Val]) -> Val:
        """A vector of `scalars`."""
        if len(scalars) == 1:
            return scalars[0]
        vector = Val(self, scalars[0].type.times(len(scalars)), "poison")
        for lane, scalar in enumerate(scalars):
            vector = self.emit(vector.type, f"insertelement {vector}, {scalar}, i32 {lane}")
        return vector

    def first_lanes(self, count: Val) -> Val:
        """A mask of the first `count` lanes of a vector of floats."""
        return self.vector(range(self.target.lanes), I32) < count.min(self.target.lanes).to(I32)

    def variable(self, first: Val | int) -> Variable[Val]:
        return Variable(self.integer(first))

    def local_array(self, element: Type, count: Val | int) -> Ptr:
        """Memory on the stack. With a `count` known only at run time, do not call this in a loop."""
        if isinstance(count, int):
            return Ptr(self, element, self.reserve(f"[{count} x {element}], align 64"))
        return Ptr(self, element, self.emit(I64, f"alloca {element}, {count}").name)

    def global_words(self, name: str, count: int) -> Ptr:
        """The module's array `name` of 64-bit integers, which starts as zeros."""
        self.module.declarations[name] = f"@{name} = global [{count} x i64] zeroinitializer, align 128"
        return Ptr(self, I64, f"@{name}")

    def address_of(self, function: str) -> Val:
        """The address of a function of this module."""
        return Ptr(self, I64, f"@{function}").address

    # Calls

    def _call_text(self, callee: str | Val, result: Type | None, args: Sequence[Val | Ptr | int]) -> str:
        operands = [self.constant(arg) if isinstance(arg, int) else arg for arg in args]
        if isinstance(callee, Val):
            target = callee.as_pointer(I64).name
        else:
            types = ", ".join("ptr" if isinstance(arg, Ptr) else str(arg.type) for arg in operands)
            self.module.declarations[callee] = f"declare {result or 'void'} @{callee}({types})"
            target = f"@{callee}"
        return f"call {result or 'void'} {target}({', '.join(map(str, operands))})"

    def call(self, callee: str | Val, result: Type, *args: Val | Ptr | int) -> Val:
        """Call a function of this module or this process by name, or any function by address."""
        return self.emit(result, self._call_text(callee, result, args))

    def call_void(self, callee: str | Val, *args: Val | Ptr | int) -> None:
        self.statement(self._call_text(callee, None, args))

    def call_extension(self, feature: str, intrinsic: str, result: Type, *args: Val | Ptr) -> Val:
        """Call an intrinsic that only some processors have. Unchecked, LLVM would abort the process."""
        if not self.target.has(feature):
            raise TypeError(f"{intrinsic} needs {feature}, which target {self.target.name} lacks")
        return self.call(intrinsic, result, *args)

    def pause(self) -> None:
        """Tell the processor that this is a spin loop."""
        if self.target.triple.startswith("x86_64"):
            self.call_void("llvm.x86.sse2.pause")
        elif self.target.triple.startswith(("aarch64", "arm64")):
            self.call_void("llvm.aarch64.isb", self.constant(15, I32))

    # Control flow

    def _labels(self, *roles: str) -> list[str]:
        number = next(self._ids)
        return [f"{role}{number}" for role in roles]

    def ret(self, value: Val | int | None = None) -> None:
        self.statement("ret void" if value is None else f"ret {self.integer(value)}")
        self.statement(f"{self._labels('dead')[0]}:")

    @contextlib.contextmanager
    def when(self, condition: Val) -> Iterator[None]:
        then, done = self._labels("then", "done")
        self._body += [f"br {condition}, label %{then}, label %{done}", f"{then}:"]
        yield
        self._body += [f"br label %{done}", f"{done}:"]

    def branches(self, condition: Val) -> Iterator[bool]:
        """`for taken in k.branches(c)` builds its body twice: where `c` holds, and where it does not."""
        then, otherwise, done = self._labels("then", "else", "done")
        self._body += [f"br {condition}, label %{then}, label %{otherwise}", f"{then}:"]
        yield True
        self._body += [f"br label %{done}", f"{otherwise}:"]
        yield False
        self._body += [f"br label %{done}", f"{done}:"]

    @contextlib.contextmanager
    def while_(self, condition: Callable[[], Val]) -> Iterator[None]:
        body, done = self._labels("body", "done")
        self._body += [f"br {condition()}, label %{body}, label %{done}", f"{body}:"]
        yield
        self.statement(f"br {condition()}, label %{body}, label %{done}")
        self.statement(f"{done}:")

    @contextlib.contextmanager
    def loop(self, start: Val | int, stop: Val | int, step: Val | int = 1) -> Iterator[Val]:
        """Count upwards, as `range` does."""
        counter = self.variable(start)
        with self.while_(lambda: counter.get() < stop):
            index = counter.get()
            yield index
            counter.set(self.emit(I64, f"add nsw {index}, {self.integer(step).name}"))

    @contextlib.contextmanager
    def blocks(self, start: Val | int, stop: Val | int, size: Val | int) -> Iterator[tuple[Val, Val]]:
        """Cut a range into blocks, the last perhaps shorter. Gives each one's start and length."""
        with self.loop(start, stop, size) as first:
            yield first, (self.integer(stop) - first).min(size)
