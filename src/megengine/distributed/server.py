"""The meeting point of ranks that were started by hand, and small values shared by key."""

import functools
from typing import Any

from tensorkiln.core.errors import DTypeError
from tensorkiln.distributed import job
from tensorkiln.distributed.store import StoreClient

# How long a process that ends keeps its server up for ranks that are still finishing.
_LINGER = 5.0


class Server:
    """Listens at `host` alone, until the process ends. With `port` 0 the system picks `py_server_port`.

    Whoever can reach it can join the job, so choose an address on a trusted network.
    """

    def __init__(self, port: int = 0, *, host: str = "127.0.0.1") -> None:
        from multiprocessing.util import Finalize

        from tensorkiln.distributed.rendezvous import Rendezvous

        rendezvous = Rendezvous()
        self.py_server_port = self.mm_server_port = rendezvous.listen(host, port)
        rendezvous.start()
        self._close = Finalize(None, rendezvous.close, (_LINGER,), exitpriority=-200)

    def close(self) -> None:
        """Stop listening."""
        self._close()


class Client:
    """Shares values through the `Server` at an address: numbers, strings, and lists and dicts of them."""

    def __init__(self, master_ip: str, port: int) -> None:
        self.master_ip, self.port = master_ip, port
        self.connect()

    def connect(self) -> None:
        """Reach the server, waiting for it to start."""
        from . import group

        if group.is_launched_at(self.master_ip, self.port):
            self._store = job.store_client()
            return
        from tensorkiln.distributed.rendezvous import Link

        self._store = StoreClient(functools.partial(Link.to(self.master_ip, self.port).ask, "store"))

    def user_set(self, key: Any, val: Any) -> bool:
        """Give `key` a value."""
        self._store.set(key, _plain(val))
        return True

    def user_get(self, key: Any) -> Any:
        """The value of `key`, once some client has set it."""
        return _plain(self._store.get(key))

    def user_pop(self, key: Any) -> Any:
        """Like `user_get`, and unset the key."""
        return self._store.pop(key)

    def bcast_val(self, val: Any, key: Any, size: int) -> Any:
        """Of `size` clients that call this, one gives a value and the others None. All get the value."""
        found = self._store.broadcast(_plain(val), key, size)
        return found if val is None else val

    def group_barrier(self, key: Any, size: int) -> None:
        """Wait until `size` clients have called this with `key`."""
        self._store.barrier(key, size)


def _plain(value: Any) -> Any:
    """A copy of `value` as it would come back from a server."""
    import json

    def convert(other: Any) -> Any:
        if not hasattr(other, "tolist"):
            raise DTypeError(f"a client shares numbers, strings, lists and dicts, not {type(other).__name__}")
        return other.tolist()

    return json.loads(json.dumps(value, default=convert))
