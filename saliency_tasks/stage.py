"""Stages: the pure steps that methods are made of, and the recipes that identify them."""

import hashlib
import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from saliency_tasks.credentials import raise_if_revealing


@dataclass(frozen=True, eq=False)
class Stage:
    """A pure function of one image's upstream values: `function(*inputs, **params)`.

    Stages with equal recipes are equal, so methods that build the same step share its result.

    Attributes:
        name: Names the Dask tasks, the folder in the store and the counts in the summary.
        function: Must not change its inputs. `None` marks a source, whose value is given.
        params: Everything else that the result depends on, as JSON values.
        version: Raise it whenever the same inputs start to give another result.
        stored: Whether the result is kept by default. If so it is one array of a fixed dtype.
        view: Draws the result as a uint8 picture, given `(result, *inputs)`. Results that are
            pictures already need none.
        fingerprint: Stands for what `function` holds beyond its parameters, such as weights.
        edition: Tells apart stages that are declared alike but answer differently, as after a
            library's upgrade. A run sets it from its probes, and it is empty for the first.
        rounding: How far apart two processors' results may lie on average, in levels of 255 beyond
            the first. Raise it where a threshold or 8-bit arithmetic magnifies rounding.
        batch: If set, `function` takes a list for each input, of up to this many images' values,
            and returns a list. An image's result must not depend on the others.
        resources: What `function` can use, in the names of Dask's `--resources`: `{"GPU": 1}`.
            It runs only where they are offered, or anywhere if no worker offers them.
        before: Makes the one value that `function` takes, given `(*inputs)`.
        after: Makes the result, given `(what function gave, *inputs)`. These two stay on the
            workers that feed one with the resources.
        memory: The bytes that it keeps in each worker, roughly.
        input_side: For a network with a fixed input, its long side. Beyond it a map is enlarged.
        whole: For a reduced image, the same at full size, which users' models then take instead.
    """

    name: str
    function: Callable[..., Any] | None = None
    inputs: tuple["Stage", ...] = ()
    params: Mapping[str, Any] = field(default_factory=dict)
    version: int = field(default=1, kw_only=True)
    stored: bool = field(default=True, kw_only=True)
    view: Callable[..., Any] | None = field(default=None, kw_only=True)
    fingerprint: str = field(default="", kw_only=True)
    edition: str = field(default="", kw_only=True)
    rounding: float = field(default=0.1, kw_only=True)
    batch: int | None = field(default=None, kw_only=True)
    resources: Mapping[str, float] = field(default_factory=dict, kw_only=True)
    before: Callable[..., Any] | None = field(default=None, kw_only=True)
    after: Callable[..., Any] | None = field(default=None, kw_only=True)
    memory: float = field(default=0, kw_only=True)
    input_side: int | None = field(default=None, kw_only=True)
    whole: "Stage | None" = field(default=None, kw_only=True)

    @cached_property
    def recipe(self) -> str:
        """A hash of everything that decides the result, other than the sources' values."""
        upstream = [stage.recipe for stage in self.inputs]
        parts = [self.name, self.version, dict(self.params), self.fingerprint, upstream]
        parts += [self.edition] if self.edition else []
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]

    def is_served_by(self, offered: Collection[str]) -> bool:
        """Whether it asks for resources, and all of them are offered."""
        return bool(self.resources) and all(name in offered for name in self.resources)

    def __call__(self, *values: Any) -> Any:
        (result,) = self.for_each([values])
        return result

    def for_each(self, calls: Sequence[Sequence[Any]]) -> list[Any]:
        """The results for several images, given the values of each one's inputs."""
        results = self.call_function(self.prepare(calls))
        return self.finish([(result, *call) for result, call in zip(results, calls, strict=True)])

    def prepare(self, calls: Sequence[Sequence[Any]]) -> list[Sequence[Any]]:
        return [(self.before(*values),) if self.before else values for values in calls]

    def finish(self, calls: Sequence[Sequence[Any]]) -> list[Any]:
        """Each call has what the function gave, and then the values of the inputs."""
        return [self.after(*values) if self.after else values[0] for values in calls]

    def call_function(self, calls: Sequence[Sequence[Any]]) -> list[Any]:
        if self.function is None:
            raise LookupError(f"no value was given for the source {self.name!r}")
        try:
            if not self.batch:
                return [self.function(*values, **self.params) for values in calls]
            results = list(self.function(*map(list, zip(*calls, strict=True)), **self.params))
        except Exception as error:
            raise_if_revealing(error, self.params)
            raise
        if len(results) != len(calls):
            raise ValueError(f"{self.name} gave {len(results)} results for {len(calls)} images")
        return results

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stage) and self.recipe == other.recipe

    def __hash__(self) -> int:
        return hash(self.recipe)

    def __repr__(self) -> str:
        return f"Stage({self.name}, {self.recipe})"


def source(name: str) -> Stage:
    """A stage that stands for a value given from outside."""
    return Stage(name, stored=False)


def in_order(targets: Iterable[Stage]) -> list[Stage]:
    """The targets and all that they need, each once and after its inputs."""
    ordered: dict[Stage, None] = {}

    def visit(stage: Stage) -> None:
        if stage not in ordered:
            for upstream in stage.inputs:
                visit(upstream)
            ordered[stage] = None

    for target in targets:
        visit(target)
    return list(ordered)


def compute(target: Stage, known: dict[Stage, Any]) -> Any:
    """The value of `target` for one image. `known` holds the sources, and gains every result."""
    if target not in known:
        known[target] = target(*(compute(upstream, known) for upstream in target.inputs))
    return known[target]
