"""A layer that the user's own code runs, also from a dumped model."""

from collections.abc import Sequence
from typing import Any

from tensorkiln.formats.mge.extern import register_loader

from ..functional.external import extern_opr_subgraph
from ..tensor import Tensor
from .module import Module

__all__ = ["ExternOprSubgraph", "register_loader"]


class ExternOprSubgraph(Module):
    """Runs the function that the loader registered as `dump_name` makes of the bytes `dump_data`."""

    def __init__(
        self,
        output_shapes: Sequence[Any],
        dump_name: str,
        dump_data: bytes,
        output_dtypes: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._output_shapes, self._output_dtypes = output_shapes, output_dtypes
        self._dump_name, self._dump_data = dump_name, dump_data

    @property
    def data(self) -> bytes:
        return self._dump_data

    @data.setter
    def data(self, data: bytes) -> None:
        self._dump_data = data

    @property
    def name(self) -> str:
        """The loader's name."""
        return self._dump_name

    @name.setter
    def name(self, name: str) -> None:
        self._dump_name = name

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        return extern_opr_subgraph(inputs, self._output_shapes, self.name, self.data, self._output_dtypes)
