"""Decisions about a whole source, made by the scans of its pieces.

Whether masks are matched by their folders, say, must be the same in every piece. A scan therefore
takes each such decision through a `Poll`, and goes on with what its own files suggest. Afterwards
`settle` adds up the votes of all pieces, and only those that guessed wrong are scanned again.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from heapq import nsmallest
from operator import iadd
from typing import Any, NamedTuple, TypeVar

Vote = TypeVar("Vote")
Decision = TypeVar("Decision")
Item = TypeVar("Item")


class Ballot(NamedTuple):
    vote: Any
    decide: Callable[[Any], Any]
    guess: Any


class Poll:
    """All pieces must ask the same questions in the same order, given the same answers."""

    def __init__(self, settled: Sequence[Any] = ()) -> None:
        self._settled, self._asked = settled, 0
        self.ballots: dict[int, Ballot] = {}
        self.affixes: list[tuple[str, str]] = []  # which the names of matching files may carry

    def ask(self, vote: Vote, decide: Callable[[Vote], Decision]) -> Decision:
        """`decide` of the sum of all pieces' votes. It must pickle."""
        number, self._asked = self._asked, self._asked + 1
        if number < len(self._settled):
            return self._settled[number]
        self.ballots[number] = Ballot(vote, decide, guess := decide(vote))
        return guess

    def any(self, found: object) -> bool:
        return self.ask(int(bool(found)), bool)

    def union(self, items: Iterable[Item]) -> frozenset[Item]:
        return self.ask(list(items), frozenset)

    def first(self, items: Iterable[Any], default: Any = None) -> Any:
        return self.ask(nsmallest(1, items), partial(min, default=default))

    def least(self, count: int, items: Iterable[Any]) -> list[Any]:
        return self.ask(nsmallest(count, items), partial(nsmallest, count))


def settle(polls: Sequence[Poll], settled: list[Any]) -> list[int]:
    """Extends `settled` up to the first wrong guess, and gives the polls that made it."""
    while len(settled) in polls[0].ballots:
        ballots = [poll.ballots[len(settled)] for poll in polls]
        settled.append(ballots[0].decide(reduce(iadd, (ballot.vote for ballot in ballots))))
        if wrong := [at for at, ballot in enumerate(ballots) if ballot.guess != settled[-1]]:
            return wrong
    return []
