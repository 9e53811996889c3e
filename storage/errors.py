"""The ways in which reading or writing fails, by what the caller should do about it."""


class BadInput(ValueError):
    """A file or a path is not what it should be. Trying again will not help."""


class TooLarge(BadInput):
    """A file is larger than any of its kind should be, and is left unread."""

    @classmethod
    def of(cls, url: str, most_bytes: float) -> "TooLarge":
        return cls(f"{url} is larger than {most_bytes / 2**20:,.0f} MiB: check what it holds")


class StorageFault(OSError):
    """A disk or an object store is full, down or refuses us. No one file is to blame."""


class AccessRefused(StorageFault):
    """An object store answers, but does not allow the request."""


class Unavailable(StorageFault):
    """A fault that may pass. `status` is the server's answer, or 0 if none came."""

    def __init__(self, message: str, status: int = 0, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status, self.retry_after = status, retry_after

    @property
    def is_busy(self) -> bool:
        """Whether the server asks for fewer requests, which is no fault of the file."""
        return self.status in (429, 503) or self.retry_after > 0
