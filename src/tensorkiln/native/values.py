"""Values of the kernel language. Operating on one appends an instruction to its function."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

from .types import I32, I64, MASK, Type

if TYPE_CHECKING:
    from .builder import Function

# Per operator: the instruction for floats, for signed and for unsigned integers.
_ARITHMETIC = {
    "+": ("fadd", "add", "add"),
    "-": ("fsub", "sub", "sub"),
    "*": ("fmul", "mul", "mul"),
    "/": ("fdiv", "sdiv", "udiv"),
    "%": ("frem", "srem", "urem"),
    "&": ("", "and", "and"),
    "|": ("", "or", "or"),
    "^": ("", "xor", "xor"),
    "<<": ("", "shl", "shl"),
    ">>": ("", "ashr", "lshr"),
}
_COMPARISON = {
    "<": ("fcmp olt", "icmp slt", "icmp ult"),
    "<=": ("fcmp ole", "icmp sle", "icmp ule"),
    ">": ("fcmp ogt", "icmp sgt", "icmp ugt"),
    ">=": ("fcmp oge", "icmp sge", "icmp uge"),
    "==": ("fcmp oeq", "icmp eq", "icmp eq"),
    "!=": ("fcmp une", "icmp ne", "icmp ne"),
}
_KINDS = ("float", "int", "uint")


class Val:
    """A number or vector. Python numbers and scalars beside it take its type.

    Integer `//` and `%` round towards zero, as the hardware does.
    """

    __slots__ = ("function", "name", "type")

    def __init__(self, function: Function, type: Type, name: str) -> None:
        self.function, self.type, self.name = function, type, name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a kernel value is not known while the kernel is built; use `when` or `select`")

    def like(self, other: Number) -> Val:
        """`other` in this value's type."""
        if not isinstance(other, Val):
            return self.function.constant(other, self.type)
        other = other.splat(self.type.lanes)
        if other.type != self.type:
            raise TypeError(f"kernel operands of types {self.type!r} and {other.type!r} do not match")
        return other

    def _apply(self, operator: str, other: Number) -> Val:
        left = self.splat(other.type.lanes) if isinstance(other, Val) and self.type.lanes == 1 else self
        compares = operator in _COMPARISON
        instruction = (_COMPARISON if compares else _ARITHMETIC)[operator][_KINDS.index(self.type.kind)]
        if not instruction:
            raise TypeError(f"{operator} is not defined for {self.type!r}")
        result = MASK.times(left.type.lanes) if compares else left.type
        return self.function.emit(result, f"{instruction} {left}, {left.like(other).name}")

    def __add__(self, other: Number) -> Val:
        return self._apply("+", other)

    def __sub__(self, other: Number) -> Val:
        return self._apply("-", other)

    def __rsub__(self, other: float) -> Val:
        return self.like(other) - self

    def __mul__(self, other: Number) -> Val:
        return self._apply("*", other)

    def __truediv__(self, other: Number) -> Val:
        return self._apply("/", other)

    def __rtruediv__(self, other: float) -> Val:
        return self.like(other) / self

    def __mod__(self, other: Number) -> Val:
        return self._apply("%", other)

    def __and__(self, other: Number) -> Val:
        return self._apply("&", other)

    def __or__(self, other: Number) -> Val:
        return self._apply("|", other)

    def __xor__(self, other: Number) -> Val:
        return self._apply("^", other)

    def __lshift__(self, other: Number) -> Val:
        return self._apply("<<", other)

    def __rshift__(self, other: Number) -> Val:
        return self._apply(">>", other)

    def __lt__(self, other: Number) -> Val:
        return self._apply("<", other)

    def __le__(self, other: Number) -> Val:
        return self._apply("<=", other)

    def __gt__(self, other: Number) -> Val:
        return self._apply(">", other)

    def __ge__(self, other: Number) -> Val:
        return self._apply(">=", other)

    __radd__, __rmul__, __floordiv__ = __add__, __mul__, __truediv__

    def eq(self, other: Number) -> Val:
        return self._apply("==", other)

    def ne(self, other: Number) -> Val:
        return self._apply("!=", other)

    def __neg__(self) -> Val:
        return self.function.emit(self.type, f"fneg {self}") if self.type.is_float else 0 - self

    def __invert__(self) -> Val:
        return self ^ -1

    def select(self, yes: Number, no: Number) -> Val:
        """Choose by this mask. If both choices are Python numbers, they are 64-bit integers."""
        known = [value for value in (yes, no) if isinstance(value, Val)] or [self.function.constant(0)]
        model = known[0].splat(max(value.type.lanes for value in (self, *known)))
        return self.function.emit(model.type, f"select {self}, {model.like(yes)}, {model.like(no)}")

    def min(self, other: Number) -> Val:
        """The smaller value, or this one if either is NaN."""
        return (self > other).select(other, self)

    def max(self, other: Number) -> Val:
        """The larger value, or this one if either is NaN."""
        return (self < other).select(other, self)

    def intrinsic(self, name: str, *others: Number) -> Val:
        """An LLVM intrinsic that every target has, with operands and result of this type."""
        callee = f"llvm.{name}.{self.type.suffix}"
        return self.function.call(callee, self.type, self, *map(self.like, others))

    def mul_add(self, factor: Number, addend: Number) -> Val:
        """`self * factor + addend`, rounded once where the target has the instruction."""
        return self.intrinsic("fmuladd", factor, addend)

    def to(self, element: Type) -> Val:
        """Convert each lane. Floats saturate as they become integers, and NaN becomes zero."""
        old, new = self.type, element.times(self.type.lanes)
        sign = "s" if old.kind == "int" else "u"
        if old.is_float and not new.is_float:
            name = f"llvm.fpto{'s' if new.kind == 'int' else 'u'}i.sat.{new.suffix}.{old.suffix}"
            return self.function.call(name, new, self)
        if new.is_float and not old.is_float:
            instruction = f"{sign}itofp"
        elif old.bits == new.bits:
            return Val(self.function, new, self.name)
        elif old.is_float:
            instruction = "fpext" if new.bits > old.bits else "fptrunc"
        else:
            instruction = "trunc" if new.bits < old.bits else "sext" if sign == "s" else "zext"
        return self.function.emit(new, f"{instruction} {self} to {new}")

    def truncated(self, element: Type) -> Val:
        """Floats as signed integers, faster than `to`. They must be in range."""
        new = element.times(self.type.lanes)
        return self.function.emit(new, f"fptosi {self} to {new}")

    def bits_as(self, element: Type) -> Val:
        new = element.times(self.type.lanes * self.type.bits // element.bits)
        return self.function.emit(new, f"bitcast {self} to {new}")

    def as_pointer(self, element: Type) -> Ptr:
        return Ptr(self.function, element, self.function.emit(I64, f"inttoptr {self} to ptr").name)

    def splat(self, lanes: int) -> Val:
        """This scalar in every lane."""
        if self.type.lanes != 1 or lanes == 1:
            return self
        vector = self.type.times(lanes)
        first = self.function.emit(vector, f"insertelement {vector} poison, {self}, i32 0")
        return first.shuffle([0] * lanes)

    def shuffle(self, lanes: Sequence[int], other: Val | None = None) -> Val:
        """The given lanes of this vector followed by `other`."""
        if len(lanes) == 1:
            return self.function.emit(self.type.times(1), f"extractelement {self}, i32 {lanes[0]}")
        order = self.function.vector(lanes, I32)
        second = f"{self.type} poison" if other is None else other
        return self.function.emit(self.type.times(len(lanes)), f"shufflevector {self}, {second}, {order}")

    def scalars(self) -> list[Val]:
        return [self] if self.type.lanes == 1 else [self.shuffle([lane]) for lane in range(self.type.lanes)]


Number: TypeAlias = Val | float


class Ptr:
    """An address, with the type of the elements there. Offsets count elements, and are never checked."""

    __slots__ = ("element", "function", "name")

    def __init__(self, function: Function, element: Type, name: str) -> None:
        self.function, self.element, self.name = function, element, name

    def __str__(self) -> str:
        return f"ptr {self.name}"

    def __add__(self, offset: Val | int) -> Ptr:
        if isinstance(offset, int) and offset == 0:
            return self
        index = self.function.integer(offset)
        return self._derived(f"getelementptr {self.element}, {self}, {index}")

    def __getitem__(self, offset: Val | int) -> Val:
        return (self + offset).load()

    def __setitem__(self, offset: Val | int, value: Number) -> None:
        (self + offset).store(
            value if isinstance(value, Val) else self.function.constant(value, self.element)
        )

    def _derived(self, instruction: str) -> Ptr:
        return Ptr(self.function, self.element, self.function.emit(I64, instruction).name)

    @property
    def address(self) -> Val:
        return self.function.emit(I64, f"ptrtoint {self} to i64")

    def cast(self, element: Type) -> Ptr:
        return Ptr(self.function, element, self.name)

    def opaque(self) -> Ptr:
        """The same address, hidden from LLVM, which would keep each step of a long walk in a register."""
        return self._derived(f'call ptr asm "", "=r,0"({self}) nounwind memory(none)')

    def load(self, lanes: int = 1, mask: Val | None = None) -> Val:
        """Adjacent elements. Lanes outside `mask` are not read, and give zero."""
        vector = self.element.times(lanes)
        if mask is None:
            return self.function.emit(vector, f"load {vector}, {self}, align {self.element.bits // 8}")
        zeros = self.function.constant(0, vector)
        return self.function.call(f"llvm.masked.load.{vector.suffix}.p0", vector, self, mask, zeros)

    def store(self, value: Val, mask: Val | None = None) -> None:
        """Masked stores are slow on some processors, so keep them to the edges."""
        if value.type.bits != self.element.bits or value.type.is_float != self.element.is_float:
            raise TypeError(f"cannot store {value.type!r} through a pointer to {self.element!r}")
        if mask is None:
            self.function.statement(f"store {value}, {self}, align {self.element.bits // 8}")
        else:
            self.function.call_void(f"llvm.masked.store.{value.type.suffix}.p0", value, self, mask)

    def prefetch(self, locality: int = 3) -> None:
        """Ask for this cache line, which need not be valid. Locality 3 is the nearest cache."""
        hints = [self.function.constant(hint, I32) for hint in (0, locality, 1)]
        self.function.call_void("llvm.prefetch.p0", self, *hints)

    def atomic_load(self) -> Val:
        return self.function.emit(self.element, f"load atomic {self.element}, {self} seq_cst, align 8")

    def atomic_store(self, value: Val | int) -> None:
        self.function.statement(f"store atomic {self.function.integer(value)}, {self} release, align 8")

    def atomic_add(self, value: Val | int) -> Val:
        """Returns what was there before."""
        return self.function.emit(
            self.element, f"atomicrmw add {self}, {self.function.integer(value)} seq_cst"
        )

    def compare_and_swap(self, expected: Val | int, new: Val | int) -> Val:
        """Returns whether `expected` was there and has been replaced."""
        old, new = self.function.integer(expected), self.function.integer(new)
        pair = self.function.emit(I64, f"cmpxchg {self}, {old}, {new} seq_cst seq_cst")
        return self.function.emit(MASK, f"extractvalue {{i64, i1}} {pair.name}, 1")
