"""A chain of modules."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from .module import Module


class Sequential(Module):
    """Feeds each layer the result of the one before. Give the layers, or one OrderedDict that names them."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.layer_keys: list[str] = []
        named = len(args) == 1 and isinstance(args[0], OrderedDict)
        for key, layer in args[0].items() if named else enumerate(args):
            setattr(self, str(key), layer)
            self.layer_keys.append(str(key))

    @property
    def layer_values(self) -> list[Any]:
        """The layers in order."""
        return [getattr(self, key) for key in self.layer_keys]

    def __getitem__(self, idx: int | slice) -> Any:
        if isinstance(idx, slice):
            return type(self)(OrderedDict((key, getattr(self, key)) for key in self.layer_keys[idx]))
        return getattr(self, self.layer_keys[idx])

    def __setitem__(self, idx: int, module: Module) -> None:
        setattr(self, self.layer_keys[idx], module)

    def __delitem__(self, idx: int | slice) -> None:
        for key in self.layer_keys[idx] if isinstance(idx, slice) else [self.layer_keys[idx]]:
            delattr(self, key)
        del self.layer_keys[idx]

    def __len__(self) -> int:
        return len(self.layer_keys)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.layer_values)

    def forward(self, inp: Any) -> Any:
        for layer in self.layer_values:
            inp = layer(inp)
        return inp
