"""Modules whose `forward` is a graph that can be searched, edited and saved without the model's source."""

from . import expr, fake_quant, module_tracer, node, pytree, tm_config, traced_module
from .module_tracer import register_as_builtin, trace_module, wrap
from .passes import optimize
from .pytree import register_supported_type
from .tm_config import disable_default_checker, enable_expr_checker
from .traced_module import TracedModule

__all__ = [
    "TracedModule",
    "disable_default_checker",
    "enable_expr_checker",
    "expr",
    "fake_quant",
    "module_tracer",
    "node",
    "optimize",
    "pytree",
    "register_as_builtin",
    "register_supported_type",
    "tm_config",
    "trace_module",
    "traced_module",
    "wrap",
]
