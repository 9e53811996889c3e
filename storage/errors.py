"""The ways in which reading or writing fails, by what the caller should do about it."""


class BadInput(ValueError):
    """A file or a path is not what it should be. Trying again will not help."""


class StorageFault(OSError):
    """A disk or an object store is full, down or refuses us. No one file is to blame."""


class AccessRefused(StorageFault):
    """An object store answers, but does not allow the request."""
