"""Back ends turn a primitive and the layout of its operands into something to run."""
