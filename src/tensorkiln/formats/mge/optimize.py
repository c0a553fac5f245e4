"""Rewrites that make a program's file smaller, or quicker to load and run."""

import collections
from collections.abc import Hashable, Sequence

import numpy as np

from ...core import dtypes
from ...core.errors import TensorkilnError
from ...core.interpreter import no_transforms
from ...core.values import Array, concrete
from .operators.layers import ACTIVATIONS
from .operators.table import is_quantized, make, make_constant
from .program import CONSTANT, Operator, Program, StoredType, Var, with_inputs
from .run import ShapesOnly, apply
from .schema import EXTERN

_SMALL = 64
_RANDOM = [
    f"{name}RNG" for name in ("Uniform", "Gaussian", "Gamma", "Beta", "Poisson", "Permutation", "Shuffle")
]
_HAVE_EFFECTS = frozenset({*_RANDOM, "Dropout", "AssertEqual", "Alloc", EXTERN})
_CONVOLUTIONS = ("Convolution", "ConvBiasForward")


def _constants(inputs: Sequence[Var]) -> list[Array] | None:
    arrays = [array for var in inputs if (array := var.constant) is not None]
    return arrays if len(arrays) == len(inputs) else None


def _named_like(old: Operator, new: Operator) -> Sequence[Var]:
    new.name, new.outputs[0].name = old.name, old.outputs[-1].name
    return new.outputs


def fold_constants(program: Program) -> Program:
    """Compute what depends on constants alone, unless the result would take more room than they do."""

    def fold(old: Operator, op: Operator) -> Sequence[Var] | None:
        arrays = _constants(op.inputs)
        dequantizes = op.kind == "TypeCvt" and not op.outputs[0].quantization and op.inputs[0].quantization
        if not arrays or op.kind in _HAVE_EFFECTS or dequantizes:
            return None
        try:
            with no_transforms():
                with ShapesOnly().active():
                    size = sum(value.size for value in apply(op, arrays) if value is not None)
                if size > max(sum(array.size for array in arrays), _SMALL):
                    return None
                results = apply(op, arrays)
        except TensorkilnError:
            return None
        if any(value is None or not value.size for value in results):
            return None
        pairs = zip(results, op.outputs, strict=True)
        folded = [make_constant(concrete(v), CONSTANT, var.quantization) for v, var in pairs if v is not None]
        for new, var in zip(folded, op.outputs, strict=True):
            new.name = var.name or op.inputs[0].name
        return folded

    return program.rewritten(fold)


def merge_repeats(program: Program) -> Program:
    """Keep one of each set of equal small constants, and of equal operators on the same inputs."""
    seen: dict[Hashable, Operator] = {}

    def merge(old: Operator, op: Operator) -> Sequence[Var] | None:
        data = op.outputs[0].constant if op.kind == CONSTANT else None
        if data is not None and data.size <= _SMALL and not op.outputs[0].name:
            key: Hashable = op.tensors[0][1:3], data.tobytes()
        elif op.inputs and op.kind not in _HAVE_EFFECTS:
            key = op.kind, op.inputs, op.dtype, repr(op.params)
        else:
            return None
        return seen.setdefault(key, op).outputs

    return program.rewritten(merge)


def _uses(program: Program) -> collections.Counter[Var]:
    read = [var for op in program.operators() for var in op.inputs]
    return collections.Counter([*program.outputs, *read])


def _is_open(op: Operator) -> bool:
    """Whether `op` is a float convolution that ends with its bias, if it has one."""
    plain = op.kind in _CONVOLUTIONS and op["format"] == "NCHW" and not is_quantized(op)
    return plain and len(op.inputs) <= 3 and op.params.get("nonlineMode", "IDENTITY") == "IDENTITY"


def fold_batch_norms(program: Program) -> Program:
    """Move a batch norm into the weights and bias of the convolution before it."""
    uses = _uses(program)

    def fold(old: Operator, op: Operator) -> Sequence[Var] | None:
        if op.kind != "BatchNorm" or op["fwd_mode"] != "INFERENCE" or uses[old.inputs[0]] > 1:
            return None
        conv = op.inputs[0].owner
        statistics, own = _constants(op.inputs[1:]), _constants(conv.inputs[1:])
        if not _is_open(conv) or not statistics or not own or own[0].dtype != dtypes.float32:
            return None
        gain, offset, mean, variance = (array.astype(np.float64) for array in statistics)
        weight, bias = own[0], own[1] if len(own) > 1 else 0
        scale = gain / np.sqrt(variance + op["epsilon"])
        if scale.shape != (1, np.prod(weight.shape[:-3]), 1, 1):
            return None
        scaled = weight * scale.astype(np.float32).reshape(*weight.shape[:-3], 1, 1, 1)
        parameters = [
            make_constant(scaled),
            make_constant(((bias - mean) * scale + offset).astype(np.float32)),
        ]
        parameters[0].name = conv.inputs[1].name
        fused = make("ConvBiasForward", conv.inputs[0], *parameters, **conv.params)
        return [*op.outputs[:-1], *_named_like(op, fused)]

    return program.rewritten(fold)


def fuse_activations(program: Program) -> Program:
    """Move an activation into the convolution before it."""
    uses = _uses(program)

    def fuse(old: Operator, op: Operator) -> Sequence[Var] | None:
        if op.kind != "Elemwise" or op["mode"] not in ACTIVATIONS or uses[old.inputs[0]] > 1:
            return None
        conv = op.inputs[0].owner
        if not _is_open(conv) or len(conv.inputs) < 3:
            return None
        return _named_like(
            op, make("ConvBiasForward", *conv.inputs, **conv.params | {"nonlineMode": op["mode"]})
        )

    return program.rewritten(fuse)


def halve_weights(program: Program) -> Program:
    """Store float32 weights as float16. The arithmetic stays in float32."""

    def halve(old: Operator, op: Operator) -> Sequence[Var] | None:
        outputs = list(op.outputs)
        for index, var in enumerate(op.outputs):
            data = var.constant
            if data is None or data.dtype != dtypes.float32 or data.size <= _SMALL:
                continue
            if np.abs(data).max() <= np.finfo(np.float16).max:
                half = make_constant(data.astype(np.float16))
                half.name = var.name
                (outputs[index],) = make("TypeCvt", half, stored=StoredType("Float32")).outputs
        return outputs

    return program.rewritten(halve)


def as_the_original_builds(program: Program) -> Program:
    """MegEngine simplifies these as it adds them to a graph, and its loader then refuses the file."""

    def simplify(old: Operator, op: Operator) -> Sequence[Var] | None:
        if (op.kind == "Concat" and len(op.inputs) == 1) or (op.kind == "PowC" and op["exp"] == 1):
            return op.inputs
        if op.kind == "TypeCvt" and (source := op.inputs[0].owner).kind == "Broadcast":
            (converted,) = simplify(op, moved := with_inputs(op, source.inputs[:1])) or moved.outputs
            return _named_like(op, make("Broadcast", converted, source.inputs[1]))
        return None

    return program.rewritten(simplify)
