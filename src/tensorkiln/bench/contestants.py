"""Each framework's way to run a workload that is written in the shared vocabulary."""

from __future__ import annotations

import contextlib
import functools
import importlib
from typing import Any, NamedTuple

import numpy as np

from .dialects import Dialect, Gluon, MegEngine, Torch, UnavailableError
from .registry import Builder, Case, Runner, Task

_RATE, _MOMENTUM = 1e-3, 0.9


def megengine_dialect(task: Task, ours: bool) -> MegEngine:
    """On the task's device and threads."""
    d = MegEngine(ours)
    if task.device != "cpu":
        d.package.set_default_device(task.device)
    elif not ours:
        d.package.set_default_device(f"multithread{task.threads}:0" if task.threads > 1 else "cpu0")
    return d


def torch_dialect(task: Task) -> Torch:
    d = Torch(task.device.replace("gpu", "cuda:"))
    d.package.set_num_threads(task.threads)
    return d


def _megengine(task: Task, ours: bool, traced: bool, update: bool = True) -> Runner:
    d = megengine_dialect(task, ours)
    mge = d.package
    case, training = task.build(d), task.job == "train"
    for layer in d.layers:
        layer.train(training)
    step = case.function
    if training and update:
        parameters = [parameter for layer in d.layers for parameter in layer.parameters()]
        manager = mge.autodiff.GradManager().attach(parameters)
        optimizer, labels = mge.optimizer.SGD(parameters, _RATE, _MOMENTUM), d.tensor(task.labels)

        def step(*inputs: Any) -> Any:
            with manager:
                out = case.function(*inputs)
                manager.backward(d.F.loss.cross_entropy(out.reshape(task.batch, -1), labels))
            optimizer.step().clear_grad()
            return out

    if traced:
        jit = importlib.import_module("megengine.jit")
        step = jit.trace(step, symbolic=True, capture_as_const=not training)
    return lambda: step(*map(d.tensor, case.inputs)).numpy()


def _gluon(task: Task, ours: bool) -> Runner:
    d = Gluon()
    mx, case = d.package, task.build(d)

    def hybrid_forward(self: Any, F: Any, *inputs: Any) -> Any:
        d.F = F
        return case.function(*inputs)

    block = type("Network", (mx.gluon.HybridBlock,), {"hybrid_forward": hybrid_forward})()
    for layer in d.layers:
        block.register_child(layer)
    block.hybridize(static_alloc=True, static_shape=True)
    if task.device != "cpu":
        raise UnavailableError("it is timed on the CPU only")
    if task.job == "eval":
        if not ours:
            # The original fuses convolutions with what follows them only when asked to.
            options = {"backend": "MKLDNN", "clear": True, "static_alloc": True, "static_shape": True}
            block.optimize_for(*map(d.tensor, case.inputs), **options)
        return lambda: block(*map(d.tensor, case.inputs)).asnumpy()
    trainer = mx.gluon.Trainer(block.collect_params(), "sgd", {"learning_rate": _RATE, "momentum": _MOMENTUM})
    loss, labels = mx.gluon.loss.SoftmaxCrossEntropyLoss(), d.tensor(task.labels)

    def step() -> Any:
        with mx.autograd.record():
            out = block(*map(d.tensor, case.inputs))
            losses = loss(out.reshape((task.batch, -1)), labels)
        losses.backward()
        trainer.step(task.batch)
        mx.nd.waitall()
        return out.asnumpy()

    return step


def _torch_module(task: Task) -> tuple[Torch, Any, Case]:
    case = task.build(d := torch_dialect(task))
    module = type("Network", (d.M.Module,), {"forward": lambda self, *inputs: case.function(*inputs)})()
    module.layers = d.M.ModuleList(d.layers)
    return d, module.to(d.device).train(task.job == "train"), case


def _torch(task: Task, channels_last: bool, compiled: bool = False) -> Runner:
    d, module, case = _torch_module(task)
    torch, training, images = d.package, task.job == "train", case.inputs[0].ndim == 4
    layout = torch.channels_last if channels_last and images else torch.contiguous_format
    if images:
        module = module.to(memory_format=layout)
    optimizer = torch.optim.SGD(module.parameters(), _RATE, _MOMENTUM) if training else None
    model = torch.compile(module, options={"freezing": not training}) if compiled else module
    labels = d.tensor(task.labels).long()

    def step() -> Any:
        first, *others = map(d.tensor, case.inputs)
        with contextlib.nullcontext() if training else torch.no_grad():
            out = model(first.contiguous(memory_format=layout), *others)
        if optimizer is not None:
            d.F.cross_entropy(out.reshape(task.batch, -1), labels).backward()
            optimizer.step()
            optimizer.zero_grad()
        return out.detach().cpu().numpy()

    return step


def _saved_inputs(task: Task) -> dict[str, Any]:
    if task.device != "cpu":
        raise UnavailableError("it is timed on the CPU only")
    return dict(np.load(f"{task.folder}/inputs.npz"))


def _model_path(task: Task) -> str:
    return f"{task.model}.int8" if task.workload.int8 else task.model


def _onnxruntime(task: Task) -> Runner:
    runtime = importlib.import_module("onnxruntime")
    options, feed = runtime.SessionOptions(), _saved_inputs(task)
    options.intra_op_num_threads = task.threads
    session = runtime.InferenceSession(_model_path(task), options)
    return lambda: session.run(None, feed)[0]


def _openvino(task: Task) -> Runner:
    core, feed = importlib.import_module("openvino").Core(), _saved_inputs(task)
    settings = {"INFERENCE_NUM_THREADS": task.threads, "INFERENCE_PRECISION_HINT": "f32"}
    model = core.compile_model(_model_path(task), "CPU", {**settings, "ENABLE_HYPER_THREADING": True})
    request = model.create_infer_request()
    return lambda: request.infer(feed)[0]


def _our_onnx(task: Task) -> Runner:
    """The very file that the peers run."""
    feed, session = _saved_inputs(task), importlib.import_module("tensorkiln.onnx").load(_model_path(task))
    return lambda: session.run(feed)[0]


def _our_model(task: Task) -> tuple[Any, list[Any]]:
    """The workload in eval mode, as what a model file is loaded into; and its inputs."""
    from ..formats.model import Model, ModelInput

    case = task.build(d := MegEngine(True))
    for layer in d.layers:
        layer.eval()
    entries = tuple(ModelInput(f"x{at}", x.dtype, x.shape) for at, x in enumerate(case.inputs))
    wrap = d.package.Tensor.wrap
    return Model(entries, ("y",), lambda *values: [case.function(*map(wrap, values)).value]), list(
        case.inputs
    )


def _our_compiled(task: Task, quantize: bool = True) -> Runner:
    """A traced step; or for inference on the CPU, a session like those behind Lite and ONNX."""
    from ..runtime.quantization import Quantizer
    from ..runtime.session import Session

    if task.job == "train" or (task.device != "cpu" and not task.workload.int8):
        return _megengine(task, ours=True, traced=True)
    if task.device != "cpu":
        raise UnavailableError("int8 is timed on the CPU only")
    model, inputs = _our_model(task)
    session = Session(Quantizer(model, [inputs]).quantized if task.workload.int8 and quantize else model)
    return lambda: session.run(inputs)[0]


def export(task: Task, with_torch: bool) -> None:
    """Write the ONNX file and its inputs. The inference runtimes are at their best on PyTorch's files."""
    d: Dialect
    if with_torch:
        d, module, case = _torch_module(task)
    else:
        case = task.build(d := MegEngine(True))
    feed = {f"x{position}": array for position, array in enumerate(case.inputs)}
    examples = tuple(map(d.tensor, case.inputs))
    if isinstance(d, Torch):
        d.package.onnx.export(module, examples, task.model, input_names=list(feed), dynamo=False)
    else:
        for layer in d.layers:
            layer.eval()
        importlib.import_module("tensorkiln.onnx").export(
            case.function, examples, task.model, input_names=list(feed)
        )
    np.savez(f"{task.folder}/inputs.npz", **feed)
    if task.workload.int8:
        with contextlib.suppress(ImportError):
            _quantize_for_peers(task, feed)


def _quantize_for_peers(task: Task, feed: dict[str, Any]) -> None:
    tools, samples = importlib.import_module("onnxruntime.quantization"), [feed]
    reader = type("Samples", (), {"get_next": lambda self: samples.pop() if samples else None})()
    kinds = {"activation_type": tools.QuantType.QUInt8, "weight_type": tools.QuantType.QInt8}
    # Equal biases are exported as one, behind Identity nodes that would keep their layers in floats.
    tools.quant_pre_process(task.model, tidied := f"{task.model}.tidied.onnx", skip_symbolic_shape=True)
    # With eight-bit weights, sums saturate on processors without VNNI.
    tools.quantize_static(tidied, _model_path(task), reader, per_channel=True, reduce_range=True, **kinds)


class Contestant(NamedTuple):
    # The package that its interpreter must have, and the option that names that interpreter.
    package: str = "tensorkiln"
    interpreter: str = "ours"
    reads_onnx: bool = False
    # Whether it runs the shared vocabulary without being asked for.
    usual: bool = True

    @property
    def is_ours(self) -> bool:
        return self.package == "tensorkiln"


CONTESTANTS = {
    "compiled": Contestant(),
    "eager": Contestant(),
    "float32": Contestant(),
    "traced": Contestant(usual=False),
    "gluon": Contestant(usual=False),
    "onnx": Contestant(reads_onnx=True, usual=False),
    "torch": Contestant("torch", "peers"),
    "torch-nchw": Contestant("torch", "peers"),
    "torch-compile": Contestant("torch", "peers"),
    "onnxruntime": Contestant("onnxruntime", "peers", reads_onnx=True),
    "openvino": Contestant("openvino", "peers", reads_onnx=True),
    "jax": Contestant("jax", "peers"),
    "fbgemm": Contestant("fbgemm_gpu", "peers"),
    "numpy": Contestant("numpy", "peers"),
    "megengine": Contestant("megengine", "megengine"),
    "mxnet": Contestant("mxnet", "mxnet"),
}

# Those that speak the shared vocabulary.
BUILDERS: dict[str, Builder] = {
    "compiled": _our_compiled,
    "eager": functools.partial(_megengine, ours=True, traced=False),
    "float32": functools.partial(_our_compiled, quantize=False),
    "traced": functools.partial(_megengine, ours=True, traced=True),
    "gluon": functools.partial(_gluon, ours=True),
    "onnx": _our_onnx,
    "torch": functools.partial(_torch, channels_last=True),
    "torch-nchw": functools.partial(_torch, channels_last=False),
    "torch-compile": functools.partial(_torch, channels_last=True, compiled=True),
    "onnxruntime": _onnxruntime,
    "openvino": _openvino,
    "megengine": functools.partial(_megengine, ours=False, traced=False),
    "mxnet": functools.partial(_gluon, ours=False),
}


def reference(task: Task) -> Runner:
    """The forward pass alone. Its worker runs on the NumPy back end."""
    return _megengine(task._replace(device="cpu"), ours=True, traced=False, update=False)


def work(task: Task) -> dict[str, int]:
    """The operations of one forward pass, the bytes of its inputs, weights and output, and its kind."""
    from ..graph import cost
    from ..transforms.tracing import trace

    model, inputs = _our_model(task)
    graph = trace(model.function, model.specs())
    ends = sum(cost.size_in_bytes(node.spec) for node in (*graph.inputs, *graph.outputs))
    traffic = ends + cost.constant_bytes(graph)
    return {"flops": cost.graph_cost(graph).flops, "bytes": traffic, "images": inputs[0].ndim == 4}
