"""Every MXNet operator is compared with the original, or is listed here with the reason why it cannot be."""

import contextlib

import numpy as np
import pytest

from parity.registry import cases_of
from tensorkiln.backends.reference import ReferenceBackend
from tensorkiln.core.plans import use_backend
from tensorkiln.core.values import concrete, spec_of
from tensorkiln.graph.evaluate import evaluate
from tensorkiln.mxnet_ops import OPERATORS, KeyedStream, Operator, Run, as_text
from tensorkiln.transforms.tracing import trace

# tests/tensorkiln/mxnet_ops checks these against formulas.
BEYOND_THE_ORIGINAL = {
    "they need a GPU there": "_contrib_ModulatedDeformableConvolution _contrib_count_sketch _contrib_fft "
    "_contrib_ifft",
    "its mx.nd cannot pass their states": "BatchNorm_v1 IdentityAttachKLSparseReg",
    "it cannot call them alone": "_contrib_backward_gradientmultiplier _contrib_backward_hawkesll "
    "_contrib_backward_index_copy _contrib_backward_quadratic",
    "only its own passes make them, so saved files test them": "_contrib_quantized_rnn _sg_mkldnn_conv "
    "_sg_mkldnn_fully_connected _sg_mkldnn_selfatt_qk _sg_mkldnn_selfatt_valatt",
    "it lacks them": "_npi_floor_divide _npi_floor_divide_scalar _npi_rfloor_divide_scalar",
}


@pytest.fixture(scope="module")
def calls():
    """The first (inputs, attributes) of each operator in the cases, or None if it ran in another form."""
    found = {}
    call, check_count = Operator.call, Operator.check_count

    def noting_use(op, count, attributes):
        found.setdefault(op, None)
        check_count(op, count, attributes)

    def noting_call(op, inputs, attributes, run=None):
        result = call(op, inputs, attributes, run)
        if found.get(op) is None:
            with contextlib.suppress(RuntimeError):
                found[op] = [np.array(concrete(x)) for x in inputs], attributes
        return result

    with pytest.MonkeyPatch.context() as patch, use_backend(ReferenceBackend()):
        patch.setattr(Operator, "call", noting_call)
        patch.setattr(Operator, "check_count", noting_use)
        for family in "arrays", "int8", "layers", "numpy", "tensors", "vision":
            for case in cases_of(f"mx_{family}").values():
                with contextlib.suppress(Exception):
                    case.run()
    return found


def test_every_operator_has_a_case(calls):
    excused = " ".join(BEYOND_THE_ORIGINAL.values()).split()
    # Control flow on symbols is compared where symbols are.
    wanted = {op.name for op in OPERATORS.values()} - {*excused, "_foreach", "_while_loop", "_cond"}
    assert sorted(wanted - {op.name for op in calls}) == []


def test_every_operator_can_stand_in_a_graph(calls):
    key = [np.array(1, np.uint32), np.array(2, np.uint32)]
    with use_backend(ReferenceBackend()):
        for op, call in calls.items():
            if call is None or op.eager_only or op.name == "Custom":
                continue
            inputs, attributes = call

            def function(key0, key1, *values, op=op, attributes=attributes):
                return op.apply(values, attributes, Run(True, KeyedStream((key0, key1)))).outputs

            assert op.parse({name: as_text(x) for name, x in attributes.items()}) == attributes, op
            eager, graph = function(*key, *inputs), trace(function, list(map(spec_of, key + inputs)))
            assert len(eager) == len(op.output_names(attributes)), op
            assert op.infer(list(map(spec_of, inputs)), attributes) == tuple(map(spec_of, eager)), op
            for traced, expected in zip(evaluate(graph, key + inputs), eager, strict=True):
                np.testing.assert_allclose(traced, expected, rtol=1e-5, atol=1e-6, err_msg=op.name)
