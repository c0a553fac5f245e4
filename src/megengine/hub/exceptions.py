"""What can go wrong in fetching a repository."""


class FetcherError(Exception):
    """The base of the hub's errors."""


class InvalidRepo(FetcherError):  # noqa: N818
    """The repository is not given as "owner/name" or "owner/name:branch"."""


class InvalidGitHost(FetcherError):  # noqa: N818
    """The host is neither a domain name nor an address."""


class InvalidProtocol(FetcherError):  # noqa: N818
    """The protocol is not one of `PROTOCOLS`."""


class GitPullError(FetcherError):
    """Git could not clone the repository."""


class GitCheckoutError(FetcherError):
    """Git could not check the commit out."""
