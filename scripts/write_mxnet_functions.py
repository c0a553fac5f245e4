"""Write the modules that name MXNet's operators as functions. Run it after adding an operator."""

from pathlib import Path

from tensorkiln.mxnet_ops import namespace

PACKAGE = Path(__file__).parent.parent / "src" / "mxnet"
NDARRAY = "from .dispatch import ArrayFunction\nfrom .ndarray import NDArray", "NDArray"
NUMPY = "from ..ndarray.dispatch import ArrayFunction\nfrom ..numpy import ndarray", "ndarray"
SYMBOL = "from .core import SymbolFunction\nfrom .symbol import Symbol", "Symbol"
NUMPY_SYMBOL = "from .core import SymbolFunction\nfrom .numpy import _Symbol", "_Symbol"
# By file: the namespace of the table, and the imports and the class of the results.
MODULES = {
    "ndarray/op.py": ("op", NDARRAY),
    "ndarray/_internal.py": ("_internal", NDARRAY),
    "ndarray/linalg.py": ("linalg", NDARRAY),
    "ndarray/image.py": ("image", NDARRAY),
    "ndarray/gen_contrib.py": ("contrib", NDARRAY),
    "ndarray/gen_sparse.py": ("sparse", NDARRAY),
    "numpy_extension/op.py": ("npx", NUMPY),
    "numpy_extension/image.py": ("npx__image", NUMPY),
    "symbol/gen_npx.py": ("npx", NUMPY_SYMBOL),
    "symbol/gen_npx_image.py": ("npx__image", NUMPY_SYMBOL),
    "symbol/op.py": ("op", SYMBOL),
    "symbol/_internal.py": ("_internal", SYMBOL),
    "symbol/linalg.py": ("linalg", SYMBOL),
    "symbol/image.py": ("image", SYMBOL),
    "symbol/gen_contrib.py": ("contrib", SYMBOL),
    "symbol/sparse.py": ("sparse", SYMBOL),
}


def source(space: str, imports: str, cls: str) -> str:
    prefix = "" if space in ("op", "_internal") else f"_{space}_"
    names = sorted(namespace(space))
    maker, operands = ("SymbolFunction", "symbols") if "Symbol" in cls else ("ArrayFunction", "arrays")
    lines = [f'{name} = {maker}("{prefix}{name}", {cls})' for name in names]
    header = f'"""Operators on {operands}. Written by scripts/write_mxnet_functions.py: do not edit."""'
    rules = "# ruff: noqa: E501, N816, RUF022, RUF100\n# fmt: off"
    listing, width = ["__all__ = [", "   "], 110
    for name in names:
        if len(listing[-1]) + len(name) + 4 > width:
            listing.append("   ")
        listing[-1] += f' "{name}",'
    return "\n".join([header, "", rules, imports, "", *listing, "]", "", *lines, ""])


def sources() -> dict[Path, str]:
    return {
        PACKAGE / name: source(space, *kind) for name, (space, kind) in MODULES.items() if namespace(space)
    }


if __name__ == "__main__":
    for path, text in sources().items():
        path.write_text(text)
