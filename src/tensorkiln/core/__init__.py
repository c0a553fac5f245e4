"""Values, primitives and their dispatch: what every other package builds on."""
