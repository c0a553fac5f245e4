"""Run with the original MegEngine's Python.

`original.py record FILE [NAME...]` dumps the cases, and stores the files with what its Lite makes of them.
`original.py run FOLDER` runs each `NAME.mge` there on `NAME.*.npz`, and writes the outputs to `*.out.npz`.
Every case has a process of its own, since the original can crash.
"""

import glob
import io
import lzma
import os
import sys
import tempfile
import traceback

import numpy as np

from megenginelite import LiteLayout, LiteNetwork


def run_lite(path, arrays):
    network = LiteNetwork()
    network.load(path)
    for index, array in enumerate(arrays):
        tensor = network.get_io_tensor(f"arg_{index}")
        tensor.layout = LiteLayout(array.shape, array.dtype)
        tensor.set_data_by_copy(array)
    network.forward()
    network.wait()
    names = sorted(network.get_all_output_name())
    return [network.get_io_tensor(name).to_numpy().copy() for name in names]


def apart(label, job, *args):
    if os.fork() == 0:
        try:
            job(*args)
        except Exception:
            print(label, "failed:", " ".join(traceback.format_exc(0).split())[:300], flush=True)
        os._exit(0)
    if os.wait()[1]:
        print(label, "crashed", flush=True)


def dump(name, layout, folder):
    import cases

    import megengine as mge

    mge.config.async_level = 0
    traced = mge.jit.trace(lambda *xs: cases.call(name, *xs), symbolic=True, capture_as_const=True)
    count = len(traced(*map(mge.Tensor, cases.inputs(name, cases.EXAMPLE))))
    file = io.BytesIO()
    blocked = {f"enable_{name}": True, "enable_fuse_conv_bias_nonlinearity": True} if "nchw" in name else {}
    traced.dump(
        file, **blocked, output_names=[f"out_{index:02}" for index in range(count)], dump_format=layout
    )
    with open(os.path.join(folder, f"{name}-{layout}.mge"), "wb") as out:
        out.write(file.getvalue())
    for size, lengths in ("example", cases.EXAMPLE), ("other", cases.OTHER):
        np.savez(os.path.join(folder, f"{name}-{layout}.{size}.npz"), *cases.inputs(name, lengths))


def run_one(path, inputs):
    np.savez(inputs[:-4] + ".out", *run_lite(path, list(np.load(inputs).values())))


def run(folder):
    for path in sorted(glob.glob(os.path.join(folder, "*.mge"))):
        for inputs in sorted(glob.glob(path[:-4] + ".*.npz")):
            if not inputs.endswith(".out.npz"):
                apart(os.path.basename(inputs), run_one, path, inputs)


def list_cases(folder):
    import cases

    with open(os.path.join(folder, "names"), "w") as file:
        file.write(" ".join(cases.CASES))


def record(target, *only):
    import megengine  # noqa: F401  Imported once, but nothing runs before the forks.

    folder = tempfile.mkdtemp()
    apart("cases", list_cases, folder)
    with open(os.path.join(folder, "names")) as file:
        for name in only or file.read().split():
            for layout in "FBS_V2", "FBS":
                apart(f"{name}-{layout}", dump, name, layout, folder)
    run(folder)
    stored = {}
    if only:
        with lzma.open(target) as file:
            stored = {
                k: v for k, v in np.load(io.BytesIO(file.read())).items() if k.split("-")[0] not in only
            }
    for path in sorted(glob.glob(os.path.join(folder, "*.out.npz"))):
        model, size = os.path.basename(path).split(".")[:2]
        stored[model] = np.fromfile(os.path.join(folder, model + ".mge"), np.uint8)
        for index, array in enumerate(np.load(path).values()):
            # A sample of each output keeps the recording small.
            key = f"{model}.{size}.{index}." + "x".join(map(str, array.shape))
            stored[key] = array.ravel()[:: array.size // 24 + 1]
    archive = io.BytesIO()
    np.savez(archive, **stored)
    with lzma.open(target, "wb") as file:
        file.write(archive.getvalue())


if __name__ == "__main__":
    {"record": record, "run": run}[sys.argv[1]](*sys.argv[2:])
