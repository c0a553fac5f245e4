"""Process-wide choices that plans depend on."""

from dataclasses import dataclass


@dataclass(slots=True)
class Settings:
    # Zero until the user sets it or the first kernel runs.
    threads: int = 0
    winograd: bool = True
    tf32: bool = False


settings = Settings()
