"""Names from MegEngine's native runtime that programs and pickles refer to."""
