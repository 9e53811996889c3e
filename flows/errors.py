"""Why a run does not start, or does not finish."""


class BadSettings(ValueError):
    """The arguments or the job file are wrong. The message says what to change."""


class RunFailed(RuntimeError):
    """The run cannot go on. What it finished is in the store."""
