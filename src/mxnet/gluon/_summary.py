"""The table that `Block.summary` prints."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..ndarray import NDArray
from ..symbol import Symbol

if TYPE_CHECKING:
    from ._block import Block
    from .parameter import Parameter


def _shapes(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_shapes, value))
    return str(value.shape if isinstance(value, NDArray) else value)


def summarize(root: Block, inputs: Sequence[Any]) -> str:
    from .nn import HybridSequential, Sequential

    rows = [("Input", _shapes(inputs), 0)]
    used: list[tuple[Parameter, int]] = []

    def note(block: Block, _: Any, outputs: Any) -> None:
        first = outputs[0] if isinstance(outputs, list | tuple) and outputs else outputs
        if not isinstance(first, Symbol):
            own = [
                (param, param._check_and_get(param._data, list)[0].size) for param in block.params.values()
            ]
            used.extend(own)
            rows.append((f"{type(block).__name__}-{len(rows)}", _shapes(outputs), sum(n for _, n in own)))

    blocks: list[Block] = []
    root.apply(blocks.append)
    if any(getattr(block, "_active", False) for block in blocks):
        raise AssertionError(f"'{root.name}' must not be hybridized to print its summary")
    with contextlib.ExitStack() as hooks:
        for block in dict.fromkeys(blocks):
            if not isinstance(block, Sequential | HybridSequential):
                hooks.enter_context(block.register_forward_hook(note))
        root(*inputs)

    total, unique = sum(n for _, n in used), sum(dict(used).values())
    trainable = sum(n for param, n in used if param.grad_req != "null")
    line = "{:>20}  {:>42} {:>15}".format
    return "\n".join([
        "-" * 80, line("Layer (type)", "Output Shape", "Param #"), "=" * 80,
        *(line(*row) for row in rows), "=" * 80,
        "Parameters in forward computation graph, duplicate included",
        f"   Total params: {total}",
        f"   Trainable params: {trainable}",
        f"   Non-trainable params: {total - trainable}",
        f"Shared params in forward computation graph: {total - unique}",
        f"Unique parameters in model: {unique}",
        "-" * 80,
    ])  # fmt: skip
