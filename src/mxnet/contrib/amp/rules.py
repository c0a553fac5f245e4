"""The casts that go before an operator, for arrays and for symbols."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tensorkiln.core import dtypes
from tensorkiln.core.dtypes import DType
from tensorkiln.core.errors import ArgumentError
from tensorkiln.mxnet_graph.nodes import Entry, Node
from tensorkiln.mxnet_ops import Operator, lookup

from . import lists


class Rules:
    """Lists that are None are the usual ones. Where a given list and a usual one disagree, it wins."""

    def __init__(
        self, target_dtype: Any, low: Iterable[str] | None, high: Iterable[str] | None,
        conditions: Iterable[lists.Condition] | None,
    ) -> None:  # fmt: skip
        self.low = lists.low_dtype(target_dtype)
        given_low, given_high = set(map(lookup, low or ())), set(map(lookup, high or ()))
        if both := sorted(op.name for op in given_low & given_high):
            raise ArgumentError(f"amp: {', '.join(both)} cannot run both in {self.low} and in float32")
        usual_low = lists.list_lp16_ops(self.low) if low is None else ()
        usual_high = lists.list_fp32_ops(self.low) if high is None else ()
        self._fixed: dict[Operator, DType] = {
            **dict.fromkeys(map(lookup, usual_low), self.low),
            **dict.fromkeys([*map(lookup, usual_high), *given_high], dtypes.float32),
            **dict.fromkeys(given_low, self.low),
        }
        conditions = lists.list_conditional_fp32_ops(self.low) if conditions is None else conditions
        self._conditions = [(lookup(name), key, values) for name, key, values in conditions]
        self.widest = set(map(lookup, lists.list_widest_type_cast(self.low)))
        self.operators = {*self._fixed, *self.widest, *[op for op, _, _ in self._conditions]}

    def dtype_for(self, op: Operator, attributes: Mapping[str, Any]) -> DType | None:
        """The dtype that the inputs of `op` must have, if there is one."""
        for other, key, values in self._conditions:
            if other is op and str(attributes.get(key)) in values:
                return dtypes.float32
        return self._fixed.get(op)

    def kept(self, op: Operator, attributes: Mapping[str, Any], dtype: DType, count: int) -> set[int]:
        """The positions of inputs that are not cast: states, and what stays float32 beside a half."""
        usual = op.input_dtypes(attributes, dtype, count)
        return {*op.updated_inputs(attributes), *[at for at, each in enumerate(usual) if each != dtype]}

    def cast_inputs(self, node: Node, made: dict[tuple[Entry, DType], Entry] | None = None) -> Node:
        """`node` behind the casts that it needs. Those in `made` are shared."""
        if node.is_variable or node.subgraphs:
            return node
        made = {} if made is None else made
        inputs: Sequence[Entry] = node.inputs
        if (dtype := self.dtype_for(node.op, node.attributes)) is not None:
            kept = self.kept(node.op, node.attributes, dtype, len(inputs))
            inputs = [
                entry if at in kept else made.setdefault((entry, dtype), _cast(entry, dtype))
                for at, entry in enumerate(inputs)
            ]
        elif node.op in self.widest and len(inputs) > 1:
            name = f"{_label(inputs[0])}_amp_multicast"
            alike = Node("amp_multicast", name, {"num_outputs": str(len(inputs))}, inputs)
            inputs = [(alike, index) for index in range(len(inputs))]
        return node.with_inputs(inputs)


def _label(entry: Entry) -> str:
    node, index = entry
    return node.name if node.is_variable else f"{node.name}_{index}"


def _cast(entry: Entry, dtype: DType) -> Entry:
    return Node("amp_cast", f"{_label(entry)}_amp_cast_{dtype.name}", {"dtype": dtype.name}, [entry]), 0
