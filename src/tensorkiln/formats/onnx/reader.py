"""From ONNX's messages to programs. Nothing of the messages is kept, so their memory can go."""

import functools
import heapq
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto

from ...core.errors import ArgumentError, DTypeError
from ...core.values import Value
from ..errors import FileFormatError, UnsupportedModelError
from ..model import Dimension, Model, ModelInput
from .operators import OPERATORS
from .patterns import recognise
from .program import Program, Step, run_on_host
from .tensors import CODES, DTYPES, read_sparse_tensor, read_tensor, type_name

# The newest definitions that the operators here follow.
LATEST_OPSET = 29
MAX_NESTING = 32
MAX_NODES = 1_000_000

_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")
# Early opsets said which inputs could be overwritten.
_HINTS = ("consumed_inputs",)


def from_proto(
    proto: ModelProto, source: Path | None = None, weights: Mapping[int, memoryview] | None = None
) -> Model:
    """The model that `proto` describes. External data is looked for beside its file, `source`.

    `weights` has, by position, the raw data of initializers that lack their own.
    """
    if not proto.graph.output or not proto.opset_import:
        raise FileFormatError("the ONNX model has no outputs or no operator set: it is cut short or damaged")
    reader = _Reader(source, {(f.domain, f.name, f.overload): f for f in proto.functions})
    graph = proto.graph
    inputs = tuple(map(reader.model_input, _fed_inputs(graph)))
    for output in graph.output:
        if output.type.WhichOneof("value") not in (None, "tensor_type"):
            reader.unsupported.add("outputs that are not tensors")
    program = reader.graph(graph, _versions(proto.opset_import), {}, weights)
    reader.finish(program)

    def function(*values: Value) -> list[Value]:
        results = program.run(values)
        if any(result is None or isinstance(result, list) for result in results):
            raise DTypeError("an output of the model is not a tensor")
        return results

    return Model(inputs, program.outputs, function)


def _fed_inputs(graph: GraphProto) -> list[onnx.ValueInfoProto]:
    """Older files list their weights among the inputs too."""
    weights = {tensor.name for tensor in graph.initializer}
    weights.update(tensor.values.name for tensor in graph.sparse_initializer)
    return [entry for entry in graph.input if entry.name not in weights]


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _versions(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in imports}


def _schema(node: NodeProto, versions: Mapping[str, int]) -> Any:
    domain = _domain(node.domain)
    try:
        return onnx.defs.get_schema(node.op_type, versions.get(domain, 0), domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


class _Reader:
    def __init__(self, source: Path | None, functions: Mapping[tuple[str, str, str], FunctionProto]) -> None:
        self.source, self.functions = source, functions
        self.unsupported: set[str] = set()
        self.depth = self.nodes = 0

    def finish(self, program: Program) -> Program:
        if self.unsupported:
            raise UnsupportedModelError(
                f"not supported in ONNX models: {', '.join(sorted(self.unsupported))}"
            )
        if program.captured:
            raise FileFormatError(f"the ONNX model reads {program.captured[0]!r}, which nothing produces")
        return program

    def supports_type(self, code: int) -> bool:
        if code not in DTYPES:
            self.unsupported.add(f"{type_name(code)} tensors")
        return code in DTYPES

    def model_input(self, entry: onnx.ValueInfoProto) -> ModelInput:
        tensor = entry.type.tensor_type
        if entry.type.HasField("tensor_type"):
            self.supports_type(tensor.elem_type)
        else:
            self.unsupported.add("inputs that are not tensors")
        shape: tuple[Dimension, ...] = tuple(
            dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
            for dim in tensor.shape.dim
        )
        dtype = DTYPES.get(tensor.elem_type, np.dtype(object))
        return ModelInput(entry.name, dtype, shape if tensor.HasField("shape") else None)

    def tensor(self, tensor: onnx.TensorProto, raw: memoryview | None = None) -> Any:
        return read_tensor(tensor, self.source, raw) if self.supports_type(tensor.data_type) else None

    def graph(
        self,
        graph: GraphProto,
        versions: Mapping[str, int],
        bound: Mapping[str, Any],
        weights: Mapping[int, memoryview] | None = None,
    ) -> Program:
        constants = {
            t.name: self.tensor(t, (weights or {}).get(at)) for at, t in enumerate(graph.initializer)
        }
        constants.update(
            (t.values.name, read_sparse_tensor(t, self.source)) for t in graph.sparse_initializer
        )
        inputs, outputs = [entry.name for entry in _fed_inputs(graph)], [entry.name for entry in graph.output]
        return self.program(inputs, outputs, graph.node, constants, versions, bound)

    def function(
        self, function: FunctionProto, call: NodeProto, versions: Mapping[str, int], bound: Mapping[str, Any]
    ) -> Program:
        """The body of `function`, where `bound` has the attributes of `call`, which it may refer to."""
        bound = {**{attribute.name: attribute for attribute in function.attribute_proto}, **bound}
        if len(call.input) > len(function.input):
            raise FileFormatError(f"function {function.name!r} is called with too many inputs")
        absent = dict.fromkeys(function.input[len(call.input) :])
        inputs = function.input[: len(call.input)]
        outputs = [name if used else "" for name, used in zip(function.output, call.output, strict=False)]
        versions = {**versions, **_versions(function.opset_import)}
        program = self.program(inputs, outputs, function.node, absent, versions, bound)
        return program if self.unsupported else self.finish(program)

    def program(
        self,
        inputs: Sequence[str],
        outputs: Sequence[str],
        nodes: Sequence[NodeProto],
        constants: dict[str, Any],
        versions: Mapping[str, int],
        bound: Mapping[str, Any],
    ) -> Program:
        self.depth, self.nodes = self.depth + 1, self.nodes + len(nodes)
        if self.depth > MAX_NESTING or self.nodes > MAX_NODES:
            raise FileFormatError(
                f"the ONNX model nests over {MAX_NESTING} deep or has over {MAX_NODES} nodes"
            )
        found = [step for node in nodes if (step := self.step(node, versions, bound))]
        self.depth -= 1
        if self.unsupported:
            return Program(inputs, outputs, [], {})
        steps = [step for step in _in_order(found, [*inputs, *constants]) if not _fold(step, constants)]
        return Program(inputs, outputs, recognise(steps, constants), constants)

    def step(self, node: NodeProto, versions: Mapping[str, int], bound: Mapping[str, Any]) -> Step | None:
        domain = _domain(node.domain)
        op = f"{domain}.{node.op_type}" if domain else str(node.op_type)
        given = {
            attribute.name: bound[attribute.ref_attr_name] if attribute.ref_attr_name else attribute
            for attribute in node.attribute
            if attribute.name not in _HINTS and attribute.ref_attr_name in ("", *bound)
        }
        name = node.name or next(iter(node.output), "")
        make = functools.partial(Step, op, inputs=tuple(node.input), outputs=tuple(node.output), name=name)
        if local := self.functions.get((node.domain, node.op_type, node.overload)):
            body = self.function(local, node, versions, given)
            return make(lambda *args: tuple(body.run(args)), foldable=False)
        schema, operator = _schema(node, versions), OPERATORS.get(op)
        if operator is None and schema and (schema.has_function or schema.has_context_dependent_function):
            _check_node(node, given, schema)
            return make(_Expansion(node, given, schema, versions), foldable=False)
        # Graphs in the attributes are read even so, to find all that is missing.
        attributes = {key: self.attribute(value, versions, bound) for key, value in given.items()}
        if operator is None or schema is None or schema.since_version > LATEST_OPSET:
            self.unsupported.add(f"{op} of opset {versions.get(domain)}" if operator else op)
            return None
        _check_node(node, given, schema)
        self.unsupported.update(f"{op} with {key}" for key in attributes if key not in operator.keywords)
        for key in _TYPE_ATTRIBUTES:
            if attributes.get(key):
                self.supports_type(attributes[key])
        context = {"opset": versions[domain], "outputs": len(node.output), "state": {}}
        attributes.update((key, value) for key, value in context.items() if key in operator.keywords)
        return make(operator.function, attributes=attributes, foldable=operator.foldable)

    def attribute(
        self, attribute: AttributeProto, versions: Mapping[str, int], bound: Mapping[str, Any]
    ) -> Any:
        match attribute.type:
            case AttributeProto.GRAPH:
                return self.graph(attribute.g, versions, bound)
            case AttributeProto.TENSOR:
                return self.tensor(attribute.t)
            case AttributeProto.SPARSE_TENSOR:
                return read_sparse_tensor(attribute.sparse_tensor, self.source)
            case AttributeProto.STRING:
                return attribute.s.decode(errors="replace")
            case AttributeProto.STRINGS:
                return tuple(text.decode(errors="replace") for text in attribute.strings)
            case AttributeProto.INTS | AttributeProto.FLOATS:
                return tuple(attribute.ints or attribute.floats)
        return {AttributeProto.INT: attribute.i, AttributeProto.FLOAT: attribute.f}.get(attribute.type)


def _check_node(node: NodeProto, attributes: Mapping[str, AttributeProto], schema: Any) -> None:
    problems = [
        f"lacks {key}" for key, known in schema.attributes.items() if known.required and key not in attributes
    ]
    for key, attribute in attributes.items():
        if key not in schema.attributes or attribute.type != int(schema.attributes[key].type):
            problems.append(f"has an attribute {key!r} of a name or type that its opset does not define")
    if not schema.min_input <= len(node.input) <= schema.max_input or not node.output:
        problems.append(f"has {len(node.input)} inputs and {len(node.output)} outputs")
    if problems:
        raise FileFormatError(f"{node.op_type} node {node.name!r} {problems[0]}")


def _in_order(steps: Sequence[Step], given: Sequence[str]) -> list[Step]:
    """ONNX demands this order, but graph editors do not always keep it."""
    producers: dict[str, int] = {}
    taken = set(given)
    for position, step in enumerate(steps):
        for name in filter(None, step.outputs):
            if producers.setdefault(name, position) != position or name in taken:
                raise FileFormatError(f"the ONNX model defines {name!r} twice")
    readers: list[list[int]] = [[] for _ in steps]
    waiting = [0] * len(steps)
    for position, step in enumerate(steps):
        for name in filter(producers.__contains__, step.reads()):
            readers[producers[name]].append(position)
            waiting[position] += 1
    ready = [position for position, count in enumerate(waiting) if not count]
    order = []
    while ready:
        order.append(steps[position := heapq.heappop(ready)])
        for reader in readers[position]:
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    if len(order) < len(steps):
        raise FileFormatError("the nodes of the ONNX model form a cycle")
    return order


def _fold(step: Step, constants: dict[str, Any]) -> bool:
    """Compute `step` now, if it needs only constants."""
    if not step.foldable or any(name and name not in constants for name in step.inputs):
        return False
    try:
        results = run_on_host(step, [constants[name] if name else None for name in step.inputs])
    except ArgumentError:
        # It may lie on a branch that is never taken.
        return False
    constants.update(zip(step.outputs, results or (), strict=False))
    return results is not None


class _Expansion:
    """An operator that the standard defines by simpler ones, in a way that may depend on its operands."""

    def __init__(
        self,
        node: NodeProto,
        attributes: Mapping[str, AttributeProto],
        schema: Any,
        versions: Mapping[str, int],
    ) -> None:
        self.node = NodeProto(op_type=node.op_type, domain=node.domain, input=node.input, output=node.output)
        self.node.attribute.extend(attributes.values())
        self.schema, self.versions = schema, versions
        self.body = functools.lru_cache(maxsize=16)(self._body)

    def __call__(self, *args: Value | None) -> tuple[Any, ...]:
        return tuple(self.body(*[None if x is None else (CODES[x.dtype], x.shape) for x in args]).run(args))

    def _body(self, *types: tuple[int, tuple[int, ...]] | None) -> Program:
        schema, opset = self.schema, self.versions[_domain(self.node.domain)]
        fixed = not schema.has_context_dependent_function
        defined = (
            schema.function_opset_versions if fixed else schema.context_dependent_function_opset_versions
        )
        version = max((known for known in defined if known <= opset), default=min(defined))
        if fixed:
            data = schema.get_function_with_opset_version(version)
        else:
            protos = [onnx.helper.make_tensor_type_proto(*t) if t else onnx.TypeProto() for t in types]
            data = schema.get_context_dependent_function_with_opset_version(
                version, self.node.SerializeToString(), [proto.SerializeToString() for proto in protos]
            )
        function = FunctionProto.FromString(data)
        if not function.node:
            raise ArgumentError("its attributes and operands do not fit together")
        bound = {
            key: known.default_value for key, known in schema.attributes.items() if known.default_value.type
        }
        bound.update((attribute.name, attribute) for attribute in self.node.attribute)
        reader = _Reader(None, {})
        return reader.finish(reader.function(function, self.node, self.versions, bound))
