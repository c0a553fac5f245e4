"""Settings that every network shares."""

import ctypes
import os
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np

from tensorkiln.core.errors import ArgumentError
from tensorkiln.runtime.threads import usable_cpus

from .base import is_host, require_host
from .struct import LiteBackend, LiteDeviceType

Decryption: TypeAlias = Callable[[bytes, bytes], bytes]

_decryptions: dict[str, tuple[Decryption, bytes]] = {}
# From a virtual address to the physical one, and the length.
_memory_pairs: dict[int, tuple[int, int]] = {}


class _Room(np.ndarray[Any, Any]):
    """An array that is true, so that `if not output` tells the two calls of a decryption apart."""

    def __bool__(self) -> bool:
        return True


def decryption_func(func: Callable[[Any, Any, Any], int]) -> Decryption:
    """Decorate `func(data, key, output)`, which takes arrays of bytes and returns the decrypted length.

    It is called with `output` None to learn that length, and then again to fill `output`.
    """

    def decrypt(data: bytes, key: bytes) -> bytes:
        given = np.frombuffer(data, np.uint8), np.frombuffer(key, np.uint8)
        output = np.zeros(func(*given, None), np.uint8)
        func(*given, output.view(_Room))
        return output.tobytes()

    return decrypt


def decrypted(name: str, data: bytes) -> bytes:
    decrypt, key = _registered(name)
    return decrypt(data, key)


def _registered(name: str) -> tuple[Decryption, bytes]:
    if name not in _decryptions:
        raise ArgumentError(f"no decryption is named {name!r}; call LiteGlobal.register_decryption_and_key")
    return _decryptions[name]


def _address(pointer: Any) -> int:
    return int(getattr(pointer, "value", pointer) or 0)


def no_tensorrt(op: str) -> NoReturn:
    raise ArgumentError(f"{op}: TensorRT is not supported")


class LiteGlobal:
    @staticmethod
    def register_decryption_and_key(
        decryption_name: str, decryption_func: Decryption, key: Sequence[int]
    ) -> None:
        """Let models be loaded with `LiteConfig.bare_model_cryption_name` set to that name."""
        _decryptions[decryption_name] = decryption_func, bytes(key)

    @staticmethod
    def update_decryption_key(decryption_name: str, key: Sequence[int]) -> None:
        _decryptions[decryption_name] = _registered(decryption_name)[0], bytes(key)

    @staticmethod
    def get_device_count(device_type: LiteDeviceType) -> int:
        return usable_cpus() if is_host(device_type) else 0

    @staticmethod
    def try_coalesce_all_free_memory() -> None:
        """Give memory that is kept for reuse back to the system."""
        from tensorkiln.runtime.memory import release

        release()

    @staticmethod
    def set_loader_lib_path(path: str) -> NoReturn:
        raise ArgumentError(
            "set_loader_lib_path: C loaders are not supported; see megengine.module.external.register_loader"
        )

    @staticmethod
    def set_persistent_cache(path: str, always_sync: bool = False) -> None:
        """A hint, which is ignored: algorithms are not timed, and kernels have a cache of their own."""

    @staticmethod
    def dump_persistent_cache(path: str) -> None:
        """Write the cache of timed algorithms, which has no entries, unless the file exists."""
        if not os.path.exists(path):
            with open(path, "xb") as file:
                file.write(bytes(4))

    @staticmethod
    def set_tensorrt_cache(path: str) -> NoReturn:
        no_tensorrt("set_tensorrt_cache")

    @staticmethod
    def dump_tensorrt_cache() -> NoReturn:
        no_tensorrt("dump_tensorrt_cache")

    @staticmethod
    def register_memory_pair(
        vir_ptr: Any,
        phy_ptr: Any,
        length: int,
        device: LiteDeviceType,
        backend: LiteBackend = LiteBackend.LITE_DEFAULT,
    ) -> None:
        """Note the physical address of some memory, for `lookup_physic_ptr`."""
        require_host("register_memory_pair", device)
        _memory_pairs[_address(vir_ptr)] = _address(phy_ptr), length

    @staticmethod
    def clear_memory_pair(
        vir_ptr: Any, phy_ptr: Any, device: LiteDeviceType, backend: LiteBackend = LiteBackend.LITE_DEFAULT
    ) -> None:
        require_host("clear_memory_pair", device)
        _memory_pairs.pop(_address(vir_ptr), None)

    @staticmethod
    def lookup_physic_ptr(
        vir_ptr: Any, device: LiteDeviceType, backend: LiteBackend = LiteBackend.LITE_DEFAULT
    ) -> ctypes.c_void_p:
        require_host("lookup_physic_ptr", device)
        for start, (physical, length) in _memory_pairs.items():
            if 0 <= (offset := _address(vir_ptr) - start) < length:
                return ctypes.c_void_p(physical + offset)
        raise ArgumentError(f"lookup_physic_ptr: address {_address(vir_ptr):#x} was not registered")
