"""Counting words."""

import re
from collections import Counter


def count_tokens_from_str(
    source_str: str,
    token_delim: str = " ",
    seq_delim: str = "\n",
    to_lower: bool = False,
    counter_to_update: Counter[str] | None = None,
) -> Counter[str]:
    """Count the tokens between the delimiters, which are regular expressions."""
    counter = Counter() if counter_to_update is None else counter_to_update
    counter.update(
        x.lower() if to_lower else x for x in re.split(f"{token_delim}|{seq_delim}", source_str) if x
    )
    return counter
