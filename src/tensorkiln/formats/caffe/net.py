"""A Caffe net as a model, in its test phase."""

import codecs
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...core import dtypes
from ...core.errors import ArgumentError, TensorkilnError
from ...core.values import Array, Value
from ..atomic import StrPath
from ..errors import FileFormatError, UnsupportedModelError
from ..model import Model, ModelInput
from .layers import RULES, BatchNorm, Function, Layer, Scale
from .prototxt import MAX_TEXT_BYTES, Message, parse
from .weights import read_weights

# What only training reads, or what picks an algorithm.
_HINTS = frozenset({
    "weight_filler", "bias_filler", "filler", "scale_filler", "engine", "force_nd_im2col", "param", "phase",
    "moving_average_fraction", "stable_prod_grad", "loss_weight", "loss_param", "propagate_down", "blobs_lr",
    "weight_decay", "blob_share_mode",
})  # fmt: skip
_FEEDERS = frozenset({"data", "imagedata", "hdf5data", "memorydata", "dummydata", "windowdata"})
_SCORERS = frozenset({"accuracy", "silence"})
# The second is what older files call it.
_ALIASES = {"softmaxwithloss": "softmax", "softmaxloss": "softmax"}


@dataclass(slots=True)
class _Step:
    """Values are numbered, since a layer that works in place gives a name a new value."""

    title: str
    function: Function
    bottoms: list[int]
    tops: list[int]


def load_model(path: StrPath, weights: StrPath | None = None, outputs: Sequence[str] | None = None) -> Model:
    """The net in a prototxt, with the caffemodel `weights` or else the one of the same name beside it.

    `outputs` names blobs or layers. By default they are the blobs that no layer reads.
    """
    text = Path(path)
    if weights is None and _is_binary(text):
        text, weights = text.with_suffix(".prototxt"), text
        if not text.is_file():
            raise FileFormatError(
                f"{weights} is no whole model; if it holds Caffe's weights, {text} is missing"
            )
    with _blaming(str(text)), text.open("rb") as file:
        net = parse(file.read(MAX_TEXT_BYTES + 1))
    blobs = Path(weights) if weights is not None else text.with_suffix(".caffemodel")
    found = weights is not None or blobs.is_file()
    with _blaming(str(blobs)):
        by_layer = read_weights(blobs.read_bytes()) if found else {}
    with _blaming(str(text) if found else f"{text} (no weights were named, and there is no {blobs.name})"):
        return from_messages(net, by_layer, outputs)


def _is_binary(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(4096)
    return any(byte < 9 for byte in head) and not head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


@contextlib.contextmanager
def _blaming(culprit: str, kind: type[Exception] = FileFormatError) -> Iterator[None]:
    try:
        yield
    except TensorkilnError as error:
        raise type(error)(f"{culprit}: {error}") from error
    except (ValueError, TypeError, IndexError, ArithmeticError) as error:
        # These come of settings, blobs and bottoms that do not fit together.
        raise kind(f"{culprit}: {error}") from error


def from_messages(
    net: Message, weights: Mapping[str, Sequence[Array]], outputs: Sequence[str] | None = None
) -> Model:
    builder = _Builder(weights)
    builder.declared_inputs(net)
    layers = net.messages("layer") + net.messages("layers")
    if not layers:
        raise FileFormatError("there are no layers")
    for layer in layers:
        if _in_test_phase(layer):
            builder.layer(layer)
    return builder.model(outputs)


def _in_test_phase(layer: Message) -> bool:
    def holds(rule: Message) -> bool:
        in_level = rule.integer("min_level", 0) <= 0 <= rule.integer("max_level", 0)
        return (
            rule.choice("phase", ("TRAIN", "TEST"), "TEST") == "TEST" and in_level and not rule.texts("stage")
        )

    included, excluded = layer.messages("include"), layer.messages("exclude")
    return any(map(holds, included)) if included else not any(map(holds, excluded))


class _Builder:
    def __init__(self, weights: Mapping[str, Sequence[Array]]) -> None:
        self.weights = weights
        self.inputs: dict[int, ModelInput] = {}
        self.steps: list[_Step] = []
        self.blobs: dict[str, int] = {}
        self.layer_tops: dict[str, int] = {}
        self.unread: dict[str, None] = {}
        self.unsupported: set[str] = set()
        self.count = 0

    def _define(self, name: str) -> int:
        self.blobs[name], self.unread[name] = self.count, None
        self.count += 1
        return self.blobs[name]

    def _feed(self, names: Sequence[str], shapes: Sequence[Sequence[int]]) -> None:
        if len(shapes) not in (0, 1, len(names)) or any(length < 0 for shape in shapes for length in shape):
            raise FileFormatError(f"the shapes {shapes} do not fit the inputs {names}")
        for index, name in enumerate(names):
            shape = tuple(shapes[index % len(shapes)]) if shapes else None
            self.inputs[self._define(name)] = ModelInput(name, dtypes.float32, shape, resizable=True)
            del self.unread[name]

    def declared_inputs(self, net: Message) -> None:
        lengths = net.integers("input_dim")
        shapes = [lengths[start : start + 4] for start in range(0, len(lengths), 4)]
        self._feed(
            net.texts("input"), shapes + [shape.integers("dim") for shape in net.messages("input_shape")]
        )

    def layer(self, layer: Message) -> None:
        name, declared = layer.text("name", ""), layer.text("type")
        bottoms, tops = layer.texts("bottom"), layer.texts("top")
        kind, title = declared.lower().replace("_", ""), f"{declared} layer {name!r}"
        if kind == "input" or kind in _FEEDERS:
            self._feed(
                tops, [shape.integers("dim") for shape in layer.message("input_param").messages("shape")]
            )
            return
        if missing := [bottom for bottom in bottoms if bottom not in self.blobs]:
            raise FileFormatError(f"{title} reads {missing[0]!r}, which no layer before it writes")
        if kind in _SCORERS:
            return
        if kind in _ALIASES:
            # For inference, the loss becomes the probabilities that it would score.
            kind, bottoms, tops = _ALIASES[kind], bottoms[:1], tops[:1] or [name]
        read = [self.blobs[bottom] for bottom in bottoms]
        for bottom in bottoms:
            self.unread.pop(bottom, None)
        written = [self._define(top) for top in tops]
        if kind not in RULES:
            self.unsupported.add(declared)
            return
        if not read or not written:
            raise FileFormatError(f"{title} needs a bottom and a top")
        self.layer_tops[name] = written[0]
        key, rule = RULES[kind]
        settings = layer.message(key)
        with _blaming(title), np.errstate(all="ignore"):
            self.steps.append(
                _Step(title, rule(Layer(settings, self.weights.get(name, ()), len(tops))), read, written)
            )
        self.unsupported.update(
            f"{declared} with {key}" for key in layer.unread() + settings.unread() if key not in _HINTS
        )

    def model(self, outputs: Sequence[str] | None) -> Model:
        if self.unsupported:
            raise UnsupportedModelError(f"not supported in Caffe nets: {', '.join(sorted(self.unsupported))}")
        known = {**self.layer_tops, **self.blobs}
        names = tuple(self.unread if outputs is None else outputs)
        if unknown := [name for name in names if name not in known]:
            raise ArgumentError(f"there is no blob or layer {unknown[0]!r}")
        if not names:
            raise FileFormatError("the net has no outputs")
        results, steps = [known[name] for name in names], []
        needed = set(results)
        for step in reversed(_with_scales_merged(self.steps)):
            if needed.intersection(step.tops):
                steps.append((step, set(step.bottoms) - needed))
                needed.update(step.bottoms)
        inputs = {number: entry for number, entry in self.inputs.items() if number in needed}

        def function(*args: Value) -> list[Value]:
            values = dict(zip(inputs, args, strict=True))
            for step, finished in reversed(steps):
                with _blaming(step.title, ArgumentError):
                    result = step.function(*[values[number] for number in step.bottoms])
                    values.update(
                        zip(step.tops, result if isinstance(result, tuple) else (result,), strict=True)
                    )
                for number in finished:
                    del values[number]
            return [values[number] for number in results]

        return Model(tuple(inputs.values()), names, function)


def _with_scales_merged(steps: Sequence[_Step]) -> list[_Step]:
    """A `Scale` after a `BatchNorm` becomes one batch norm with a gain, as other formats have it."""
    producers = {step.tops[0]: step for step in steps}
    merged = []
    for step in steps:
        scale, before = step.function, producers.get(step.bottoms[0])
        if isinstance(scale, Scale) and before and isinstance(norm := before.function, BatchNorm):
            shapes = [blob.shape for blob in scale.blobs]
            if scale.axis == len(step.bottoms) == 1 and shapes == [norm.mean.shape] * (1 + scale.has_bias):
                step = _Step(
                    step.title,
                    BatchNorm(norm.mean, norm.variance, norm.eps, *scale.blobs),
                    before.bottoms,
                    step.tops,
                )
        merged.append(step)
    return merged
