"""Composable function transforms, with the names and conventions of `torch.func`.

They work on the tensors and modules of `megengine` and `mxnet`. See docs/transforms.md.
"""

from .compiling import compile
from .derivatives import grad, grad_and_value, jvp, vjp
from .jacobians import hessian, jacfwd, jacrev
from .mapping import vmap
from .modules import (
    combine_state_for_ensemble,
    functional_call,
    make_functional,
    make_functional_with_buffers,
    stack_module_state,
)

__all__ = [
    "combine_state_for_ensemble",
    "compile",
    "functional_call",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "make_functional",
    "make_functional_with_buffers",
    "stack_module_state",
    "vjp",
    "vmap",
]
