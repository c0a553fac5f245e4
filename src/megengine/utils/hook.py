"""Handles on registered hooks."""

import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import Any


class HookHandler:
    """Puts `hook` into `source_dict`, and takes it out again on `remove`."""

    hook_num = 0

    def __init__(self, source_dict: OrderedDict[int, Callable[..., Any]], hook: Callable[..., Any]) -> None:
        # A module that was loaded from a file may hold hooks under numbers not yet given out here.
        self.id = max(HookHandler.hook_num, max(source_dict, default=-1) + 1)
        HookHandler.hook_num = self.id + 1
        source_dict[self.id] = hook
        self.source_ref = weakref.ref(source_dict)

    def remove(self) -> None:
        """Stop calling the hook."""
        if (hooks := self.source_ref()) is not None:
            hooks.pop(self.id, None)
