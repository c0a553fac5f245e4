"""The CPython built-ins through which Python calls native code, in the kernel language.

They cost about 50 ns a call, where ctypes costs several microseconds.

A program is an array of words: a `Header`; per result a dtype object, a rank, a flag for pooled memory,
a shape and strides; then per step a kernel, a count of jobs, a count of arguments, and the arguments.
An argument is a pair (slot, offset), and its value is the slot's address plus the offset.
"""

import enum

from .builder import Function, Module, Variable
from .types import I8, I32, I64
from .values import Ptr, Val


class Header(enum.IntEnum):
    INPUTS = 0
    RESULTS = 1
    # 0: return None, 1: return the one result, 2: return a tuple.
    RETURNS = 2
    STEPS = 3
    WORKSPACE = 4
    SCRATCH = 5
    THREADS = 6
    RELEASES_GIL = 7
    MOST_ARGUMENTS = 8


class Slot(enum.IntEnum):
    ZERO = 0
    STATUS = 1
    WORKSPACE = 2
    # The inputs follow, and then the results.
    FIRST_ARRAY = 3


# Words that Python fills in after loading.
LINKS = "links"


class Link(enum.IntEnum):
    NDARRAY = 0
    NEW_ARRAY = 1
    SET_HANDLER = 2
    HANDLER = 3
    NONE = 4
    TYPE_ERROR = 5


# NumPy 2's binary interface: words after an array's object header, and bytes after a dtype's.
_HEAD = object.__basicsize__ // 8
_DATA, _RANK, _SHAPE, _STRIDES, _BASE, _DTYPE, _FLAGS = range(_HEAD, _HEAD + 7)
_BYTE_ORDER, _TYPE_NUMBER = 8 * _HEAD + 10, 8 * _HEAD + 12
_ALIGNED = 0x100
_TYPE = _HEAD - 1


def _link(f: Function, link: Link) -> Val:
    return f.global_words(LINKS, len(Link))[link]


def _return_none(f: Function) -> None:
    f.call_void("Py_IncRef", _link(f, Link.NONE))
    f.ret(_link(f, Link.NONE))


def _field(array: Ptr, word: int) -> Val:
    return (array + word).cast(I32)[0].to(I64)


def _define_signature(module: Module) -> None:
    """`signature(*arrays)`: their dtypes, shapes and strides as bytes; None unless all are plain arrays."""
    f = Function(module, "signature", 3, I64)
    args, count = f.parameters[1].as_pointer(I64), f.parameters[2]
    words = f.variable(0)
    with f.loop(0, count) as position:
        array = args[position].as_pointer(I64)
        with f.when(array[_TYPE].ne(_link(f, Link.NDARRAY))):
            _return_none(f)
        swapped = array[_DTYPE].as_pointer(I8)[_BYTE_ORDER].eq(ord(">"))
        with f.when(swapped | (_field(array, _FLAGS) & _ALIGNED).eq(0)):
            _return_none(f)
        words.set(words.get() + _field(array, _RANK) * 2 + 1)
    key = f.call("PyBytes_FromStringAndSize", I64, 0, words.get() * 8)
    with f.when(key.ne(0)):
        cursor = Variable(f.call("PyBytes_AsString", I64, key).as_pointer(I64))
        with f.loop(0, count) as position:
            array, out = args[position].as_pointer(I64), cursor.get()
            rank = _field(array, _RANK)
            out[0] = (array[_DTYPE] + _TYPE_NUMBER).as_pointer(I32)[0].to(I64) << 8 | rank
            with f.loop(0, rank) as axis:
                out[axis * 2 + 1] = array[_SHAPE].as_pointer(I64)[axis]
                out[axis * 2 + 2] = array[_STRIDES].as_pointer(I64)[axis]
            cursor.set(out + (rank * 2 + 1))
    f.ret(key)


def _define_new_array(module: Module) -> None:
    """Our allocator is NumPy's handler for this one call, so the user's own arrays never come from it."""
    f = Function(module, "new_array", 1, I64)
    entry = f.parameters[0].as_pointer(I64)
    dtype, rank, pooled = entry[0], entry[1], entry[2].ne(0)
    handler = f.variable(0)
    with f.when(pooled):
        handler.set(f.call(_link(f, Link.SET_HANDLER), I64, _link(f, Link.HANDLER)))
        with f.when(handler.get().eq(0)):
            f.ret(0)
    f.call_void("Py_IncRef", dtype)
    layout = rank.to(I32), entry + 3, entry + (rank + 3)
    array = f.call(
        _link(f, Link.NEW_ARRAY), I64, _link(f, Link.NDARRAY), dtype, *layout, 0, f.constant(0, I32), 0
    )
    with f.when(pooled):
        error = f.local_array(I64, 3)
        f.call_void("PyErr_Fetch", error, error + 1, error + 2)
        f.call_void("Py_DecRef", f.call(_link(f, Link.SET_HANDLER), I64, handler.get()))
        f.call_void("Py_DecRef", handler.get())
        f.call_void("PyErr_Restore", error[0], error[1], error[2])
    f.ret(array)


def _define_run_steps(module: Module) -> None:
    f = Function(module, "run_steps", 4)
    program, first, slots = (parameter.as_pointer(I64) for parameter in f.parameters[:3])
    arguments = f.local_array(I64, program[Header.MOST_ARGUMENTS])
    cursor = Variable(first)
    with f.loop(0, program[Header.STEPS]):
        step = cursor.get()
        with f.loop(0, step[2]) as position:
            arguments[position] = slots[step[position * 2 + 3]] + step[position * 2 + 4]
        resources = f.parameters[3], program[Header.SCRATCH], program[Header.THREADS]
        f.call_void("pool_run", step[0], arguments.address, step[1], *resources)
        with f.when(slots[Slot.STATUS].as_pointer(I64)[0].ne(0)):
            f.ret()
        cursor.set(step + (step[2] * 2 + 3))


def _define_execute(module: Module) -> None:
    """`execute(*arrays)`, bound to a tuple (program, what to call if a kernel fails, what to keep alive)."""
    f = Function(module, "execute", 3, I64)
    bound, args, count = f.parameters[0], f.parameters[1].as_pointer(I64), f.parameters[2]
    program = f.call("PyTuple_GetItem", I64, bound, 0).as_pointer(I64)[_DATA].as_pointer(I64)
    results, returns = program[Header.RESULTS], program[Header.RETURNS]
    slots = f.local_array(I64, count + results + Slot.FIRST_ARRAY)
    arrays, status = f.local_array(I64, results + 1), f.local_array(I64, 1)
    status[0], slots[Slot.ZERO], slots[Slot.STATUS] = 0, 0, status.address

    def discard(made: Val) -> None:
        with f.loop(0, made) as index:
            f.call_void("Py_DecRef", arrays[index])

    def refuse() -> None:
        f.call_void("PyErr_SetNone", _link(f, Link.TYPE_ERROR))
        f.ret(0)

    with f.when(count.ne(program[Header.INPUTS])):
        refuse()
    with f.loop(0, count) as position:
        array = args[position].as_pointer(I64)
        with f.when(array[_TYPE].ne(_link(f, Link.NDARRAY))):
            refuse()
        slots[position + Slot.FIRST_ARRAY] = array[_DATA]
    cursor = Variable(program + len(Header))
    with f.loop(0, results) as index:
        arrays[index] = f.call("new_array", I64, cursor.get().address)
        with f.when(arrays[index].eq(0)):
            discard(index)
            f.ret(0)
        slots[count + index + Slot.FIRST_ARRAY] = arrays[index].as_pointer(I64)[_DATA]
        cursor.set(cursor.get() + (cursor.get()[1] * 2 + 3))

    # The workspace belongs to this call, so that threads may run one program side by side.
    size = program[Header.WORKSPACE] + program[Header.SCRATCH] * program[Header.THREADS]
    slots[Slot.WORKSPACE] = 0
    with f.when(size > 0):
        slots[Slot.WORKSPACE] = f.call("memory_take", I64, 0, size)
        with f.when(slots[Slot.WORKSPACE].eq(0)):
            discard(results)
            f.ret(f.call("PyErr_NoMemory", I64))
    scratch = slots[Slot.WORKSPACE] + program[Header.WORKSPACE]
    for released in f.branches(program[Header.RELEASES_GIL].ne(0)):
        thread = f.call("PyEval_SaveThread", I64) if released else None
        f.call_void("run_steps", program.address, cursor.get().address, slots.address, scratch)
        if thread is not None:
            f.call_void("PyEval_RestoreThread", thread)
    f.call_void("memory_give", 0, slots[Slot.WORKSPACE], 0)

    with f.when(status[0].ne(0)):
        discard(results)
        operands = _new_tuple(f, args, count, borrowed=True)
        with f.when(operands.eq(0)):
            f.ret(0)
        outcome = f.call("PyObject_CallObject", I64, f.call("PyTuple_GetItem", I64, bound, 1), operands)
        f.call_void("Py_DecRef", operands)
        f.ret(outcome)
    with f.when(returns.eq(0)):
        _return_none(f)
    with f.when(returns.eq(1)):
        f.ret(arrays[0])
    f.ret(_new_tuple(f, arrays, results, borrowed=False))


def _new_tuple(f: Function, items: Ptr, count: Val, borrowed: bool) -> Val:
    made = f.call("PyTuple_New", I64, count)
    with f.when(made.ne(0)), f.loop(0, count) as index:
        if borrowed:
            f.call_void("Py_IncRef", items[index])
        f.call("PyTuple_SetItem", I32, made, index, items[index])
    return made


def define(module: Module) -> None:
    for part in _define_signature, _define_new_array, _define_run_steps, _define_execute:
        part(module)
