"""Groups of processes, and this process's place in them."""

from collections.abc import Sequence

from tensorkiln.core.errors import ArgumentError

from ..device import get_default_device


def get_rank() -> int:
    """The number of this process among all."""
    return 0


def get_world_size() -> int:
    """How many processes train together."""
    return 1


def is_distributed() -> bool:
    """Whether this process has joined a process group."""
    return False


class Group:
    """The processes with the ranks `proc_ranks`, which take part in a collective operation."""

    def __init__(self, proc_ranks: Sequence[int]) -> None:
        self.reset(proc_ranks)

    def reset(self, proc_ranks: Sequence[int]) -> None:
        """Stand for other processes from now on."""
        self.check(proc_ranks)
        self.proc_ranks = list(proc_ranks)

    def check(self, proc_ranks: Sequence[int]) -> None:
        """Raise unless the ranks exist and include this process."""
        if any(not 0 <= rank < get_world_size() for rank in proc_ranks) or get_rank() not in proc_ranks:
            raise ArgumentError(
                f"Group: ranks {list(proc_ranks)} must lie below the world size {get_world_size()} "
                f"and include this process's rank {get_rank()}"
            )

    @property
    def size(self) -> int:
        return len(self.proc_ranks)

    @property
    def key(self) -> str:
        return ",".join(map(str, self.proc_ranks))

    @property
    def rank(self) -> int:
        """The position of this process in the group."""
        return self.proc_ranks.index(get_rank())

    @property
    def comp_node(self) -> str:
        return get_default_device()

    @property
    def is_single_machine(self) -> bool:
        return True


WORLD = Group([0])


def new_group(proc_ranks: Sequence[int]) -> Group:
    """A group of some of the processes."""
    return Group(proc_ranks)


def group_barrier(group: Group = WORLD) -> None:
    """Wait until every process of `group` has come here, which a lone process already has."""
    group.check(group.proc_ranks)
