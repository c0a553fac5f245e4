"""Numbers for tokens."""

from typing import Any

from tensorkiln.core.errors import ArgumentError, BoundsError


class Vocabulary:
    """Index 0 is the unknown token. The reserved tokens follow, and then the counter's, commonest first."""

    def __init__(
        self,
        counter: Any = None,
        most_freq_count: int | None = None,
        min_freq: int = 1,
        unknown_token: Any = "<unk>",
        reserved_tokens: Any = None,
    ) -> None:
        special = [unknown_token, *(reserved_tokens or ())]
        if len(set(special)) < len(special) or min_freq < 1:
            raise ArgumentError("the unknown and reserved tokens must all differ, and min_freq be positive")
        self._unknown_token, self._reserved_tokens = (
            unknown_token,
            None if reserved_tokens is None else special[1:],
        )
        ranked = sorted((counter or {}).items(), key=lambda pair: (-pair[1], pair[0]))
        common = [token for token, count in ranked if count >= min_freq and token not in special]
        self._index(special + common[:most_freq_count])

    def _index(self, tokens: list[Any]) -> None:
        self._idx_to_token, self._token_to_idx = tokens, {token: at for at, token in enumerate(tokens)}

    def __len__(self) -> int:
        return len(self._idx_to_token)

    @property
    def token_to_idx(self) -> dict[Any, int]:
        return self._token_to_idx

    @property
    def idx_to_token(self) -> list[Any]:
        return self._idx_to_token

    @property
    def unknown_token(self) -> Any:
        return self._unknown_token

    @property
    def reserved_tokens(self) -> list[Any] | None:
        return self._reserved_tokens

    def to_indices(self, tokens: Any) -> Any:
        """The index of a token, or a list of them for a list."""
        return (
            list(map(self.to_indices, tokens))
            if isinstance(tokens, list)
            else self._token_to_idx.get(tokens, 0)
        )

    def to_tokens(self, indices: Any) -> Any:
        if isinstance(indices, list):
            return list(map(self.to_tokens, indices))
        if not (hasattr(indices, "__index__") and 0 <= indices < len(self)):
            raise BoundsError(f"Token index {indices} is invalid for a vocabulary of {len(self)}")
        return self._idx_to_token[indices]
