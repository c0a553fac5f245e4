"""Every rule of every primitive, on every row of the table."""

import dataclasses
import importlib
import itertools
import pickle
import pkgutil

import numpy as np
import pytest

import tensorkiln
from tensorkiln.core import dtypes
from tensorkiln.core.errors import TransformError
from tensorkiln.core.primitive import Primitive, overwrite
from tensorkiln.core.values import Handle, spec_of
from tensorkiln.graph.ir import Graph
from tensorkiln.ops.norms import RunningStatistics
from tensorkiln.prims.pointwise import Elementwise, Fused
from tensorkiln.runtime.differentiable import _Step
from tensorkiln.transforms.batching import vmap
from tensorkiln.transforms.forward import jvp
from tensorkiln.transforms.tape import vjp

from .checks import assert_near, assert_same, check_derivatives, on_reference, random_like
from .table import LAYOUTS, all_rows

ROWS = all_rows()


def for_rows(condition=lambda row: True):
    return pytest.mark.parametrize("row", [row for row in ROWS if condition(row)], ids=str)


def varying(row, args):
    return [i for i, arg in enumerate(row.args) if arg.varies and args[i].dtype in dtypes.FLOATS]


def as_function(row, args, positions):
    """The float results as a function of the operands at `positions`."""

    def function(*chosen):
        changed = dict(zip(positions, chosen, strict=True))
        outs = row.apply(*[changed.get(i, arg) for i, arg in enumerate(args)])
        return [out for out in outs if out.dtype in dtypes.FLOATS]

    return function


def differentiable(row):
    floats = [arg for arg in row.args if arg.varies and arg.dtype in (None, "wide")]
    return row.differentiable and dtypes.float64 in row.dtypes and bool(floats)


def variants(row):
    """Every dtype in dense memory, and the main dtype in every layout."""
    main = row.prefer(dtypes.float32)
    pairs = [(dtype, "dense") for dtype in row.dtypes] + [(main, name) for name in [*LAYOUTS, "mixed"][1:]]
    return {f"{dtype}, {layout}": (dtype, layout) for dtype, layout in pairs}


def expected_results(row):
    with on_reference():
        return {
            note: row.apply(*[np.array(arg, order="C") for arg in row.draw(*variant)])
            for note, variant in variants(row).items()
        }


@for_rows()
def test_backend_and_shape_rule_agree_with_the_reference(row):
    for note, expected in expected_results(row).items():
        args = row.draw(*variants(row)[note])
        before = [arg.tobytes() for arg in args]
        specs = row.prim.infer(*map(spec_of, args))
        assert list(specs if row.prim.multiple_results else [specs]) == list(map(spec_of, expected)), note
        for _ in range(2):  # The second call takes the cached plan.
            assert_same(row.apply(*args), expected, note, row.slack)
        assert [arg.tobytes() for arg in args] == before, f"{note}: an operand was written to"

        if len(expected) <= len(args):
            targets = [Handle(arg) for arg in row.draw(*variants(row)[note])[: len(expected)]]
            overwrite(row.prim, targets, *args[len(expected) :])
            assert_same([target.value for target in targets], expected, f"{note}, overwrite", row.slack)
            assert [arg.tobytes() for arg in args] == before, f"{note}: overwrite wrote to another operand"


@for_rows(lambda row: row.formula)
def test_reference_agrees_with_an_independent_formula(row):
    args = row.draw(row.prefer(dtypes.float64))
    with on_reference():
        found = row.apply(*args)
    with np.errstate(all="ignore"):
        expected = row.formula(*args)
    for actual, wanted in zip(found, expected if row.prim.multiple_results else [expected], strict=True):
        assert_near(actual, wanted, 1e-11 if actual.dtype == dtypes.float64 else 1e-6)


@for_rows(differentiable)
def test_first_and_second_derivatives_agree_with_finite_differences(row):
    args, rng = row.draw(dtypes.float64), np.random.default_rng(2)
    positions = varying(row, args)
    function, primals = as_function(row, args, positions), [args[i] for i in positions]
    count = len(primals)
    with on_reference():
        check_derivatives(function, primals, "all operands")
        # The tape keeps less when fewer operands need a gradient.
        for position in positions if count > 1 else ():
            check_derivatives(as_function(row, args, [position]), [args[position]], f"operand {position}")
        cotangents, tangents = random_like(rng, function(*primals)), random_like(rng, primals)
        check_derivatives(lambda *a: vjp(function, *a[:count])[1](a[count:]), primals + cotangents, "of vjp")
        check_derivatives(lambda *a: jvp(function, a[:count], a[count:])[1], primals + tangents, "of jvp")


@for_rows(differentiable)
def test_gradients_on_the_backend_agree_with_the_reference(row):
    def gradients(dtype, layout):
        args = row.draw(dtype, layout)
        positions = varying(row, args)
        outs, pullback = vjp(as_function(row, args, positions), *[args[i] for i in positions])
        found = pullback([LAYOUTS[layout](g) for g in random_like(np.random.default_rng(3), outs)])
        assert list(map(spec_of, found)) == [spec_of(args[i]) for i in positions]
        return found

    cases = [
        (dtypes.float32, "dense"),
        (dtypes.float32, "channels-last"),
        (row.prefer(dtypes.float16), "dense"),
    ]
    with on_reference():
        expected = [gradients(*case) for case in cases]
    for case, wanted in zip(cases, expected, strict=True):
        # A gradient chains several primitives, each with its own rounding.
        assert_same(gradients(*case), wanted, str(case), 4 * row.slack)


def choices_of_mapped(count):
    choices = [flags for flags in itertools.product([False, True], repeat=count) if any(flags)]
    return choices if count <= 5 else [flags for flags in choices if sum(flags) in (1, count)]


@for_rows(lambda row: row.args)
def test_vmap_agrees_with_a_loop(row):
    examples = [row.draw(row.prefer(dtypes.float64), seed=seed) for seed in range(3)]
    count = len(row.args)
    everything = (True,) * count
    cases = [(flags, 3) for flags in choices_of_mapped(count)] + [(everything, 1), (everything, 0)]
    with on_reference():
        for mapped, size in cases:
            calls = [
                [example[i] if mapped[i] else examples[0][i] for i in range(count)] for example in examples
            ]
            looped = [
                np.stack(outs)[:size] for outs in zip(*[row.apply(*call) for call in calls], strict=True)
            ]
            args = [
                np.stack(column)[:size] if flag else column[0]
                for flag, column in zip(mapped, zip(*calls, strict=True), strict=True)
            ]
            if isinstance(row.prim, RunningStatistics) and not all(mapped[:2]):
                with pytest.raises(TransformError, match="one set of running statistics"):
                    vmap(row.apply, args, mapped)
                continue
            assert_same(vmap(row.apply, args, mapped), looped, f"mapped {mapped}, size {size}", row.slack)


def test_primitives_with_plain_fields_survive_pickling():
    for row in ROWS:
        parts = [row.prim, *[getattr(row.prim, field.name) for field in dataclasses.fields(row.prim)]]
        if not any(isinstance(part, Elementwise | Fused | Graph) for part in parts):
            assert pickle.loads(pickle.dumps(row.prim)) == row.prim


def modules_of(*packages):
    for package in packages:
        path = [f"{folder}/{package}" for folder in tensorkiln.__path__]
        for found in pkgutil.walk_packages(path, f"tensorkiln.{package}."):
            yield importlib.import_module(found.name)


def leaves(base):
    children = [child for child in base.__subclasses__() if child.__module__.startswith("tensorkiln.")]
    return {leaf for child in children for leaf in leaves(child)} or {base}


def test_every_primitive_has_a_row():
    # Otherwise the classes that are found would depend on what other tests have imported.
    list(modules_of("formats", "mxnet_ops", "mxnet_graph", "runtime", "distributed", "func", "embeddings"))
    members = {
        value
        for module in modules_of("prims", "ops", "optim", "transforms")
        for value in vars(module).values()
        if isinstance(value, Elementwise | Fused)
    }
    # A `_Step` is a whole compiled function, which the tests of hybridized blocks and executors cover.
    covered = {_Step, *[type(row.prim) for row in ROWS]}
    missing = [f"{kind.__module__}.{kind.__name__}" for kind in leaves(Primitive) - covered]
    missing += [member.name for member in members - {row.prim for row in ROWS}]
    assert not missing, f"add rows to tests/tensorkiln/prims/rows_*.py for: {', '.join(sorted(missing))}"
