"""Graph passes: small, pure, and tested alone."""
