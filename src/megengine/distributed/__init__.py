"""Training in several processes. A process that has joined no group is rank 0 of 1."""

from . import functional, group, helper
from .group import WORLD, Group, get_rank, get_world_size, group_barrier, is_distributed, new_group
from .helper import bcast_list_, make_allreduce_cb, synchronized
from .launcher import launcher

__all__ = [
    "WORLD",
    "Group",
    "bcast_list_",
    "functional",
    "get_rank",
    "get_world_size",
    "group",
    "group_barrier",
    "helper",
    "is_distributed",
    "launcher",
    "make_allreduce_cb",
    "new_group",
    "synchronized",
]
