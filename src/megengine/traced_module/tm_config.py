"""How much `trace_module` checks."""

from dataclasses import dataclass

__all__ = ["disable_default_checker", "enable_expr_checker"]


@dataclass
class _Checks:
    outputs: bool = True
    exprs: bool = False


checks = _Checks()


def enable_expr_checker() -> None:
    """Check each expression against the call that it records, so that an error names the one at fault."""
    checks.exprs = True


def disable_default_checker() -> None:
    """Do not run each new traced module to compare it with the module that it came from."""
    checks.outputs = False
