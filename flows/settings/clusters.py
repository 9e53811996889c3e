"""The settings that say where to compute: a running cluster, or SLURM."""

# Pydantic copies a mutable default.
# ruff: noqa: RUF012

import re
from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    WrapValidator,
    model_validator,
)

from flows.settings.values import Location, Settings, one_or_more
from storage.folder.locations import is_url


class ClientAddress(str):
    """The scheduler's address of a user's Dask client. A job file or a copy has only the text."""

    client: Any

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


def _address(given: Any, as_text: Callable[[Any], str | None]) -> str | None:
    if not hasattr(given, "scheduler_info") or not hasattr(given, "submit"):
        return given if isinstance(given, ClientAddress) else as_text(given)
    if given.status != "running" or given.asynchronous:
        raise ValueError("the client is closed or asynchronous: give a running, plain one")
    address = ClientAddress(given.scheduler.address)
    address.client = given
    return address


Scheduler = Annotated[str | None, WrapValidator(_address)]


class Tls(Settings):
    ca: Location
    cert: Location
    key: Location


def _memory(text: str) -> str:
    if not (size := re.fullmatch(r"(\d+(?:\.\d+)?) *([MGT])(i?B)?", text.strip(), re.I)):
        raise ValueError(f'give a size with its unit, such as "8GB", not {text!r}')
    return f"{size[1]}{size[2].upper()}iB"  # SLURM's units are binary, however they are written


def _on_disk(location: str) -> str:
    if is_url(location):
        raise ValueError("give a folder that the nodes share with this machine, not a URL")
    return location


class Slurm(Settings):
    jobs: PositiveInt = 1
    cores: PositiveInt = 1  # per job, each with a worker process
    gpus: NonNegativeInt = 0  # per job, each of which takes one of those workers
    memory: Annotated[str, AfterValidator(_memory)] = "2GiB"  # per job
    walltime: Annotated[str, BeforeValidator(str)] = "01:00:00"  # TOML has bare times and minutes
    queue: str | None = None
    account: str | None = None
    interface: str | None = None  # on which the scheduler listens
    worker_interface: str | None = None
    directives: Annotated[list[str], BeforeValidator(one_or_more)] = []
    prologue: Annotated[list[str], BeforeValidator(one_or_more)] = []
    logs: Annotated[Location, AfterValidator(_on_disk), Field(validate_default=True)] = "slurm-logs"

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.gpus > self.cores:
            raise ValueError("each GPU takes a core, and more to feed it: raise the cores")
        return self
