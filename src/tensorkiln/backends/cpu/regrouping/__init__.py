"""Ways to regroup a convolution's operands so that Winograd's algorithm applies.

Each module has `applies`, and `forward`, `transposed` and `filter_grad`. Those three say whether the
regrouping pays, and have appended no step if not.
"""

from types import ModuleType

from ....prims.window import Window
from . import dilation, halving, volumes


def ways_for(window: Window, groups: int) -> list[ModuleType]:
    return [way for way in (halving, dilation, volumes) if way.applies(window, groups)]
