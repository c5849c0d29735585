"""The state of one play, and the rules that change it."""

from bisect import insort
from collections import defaultdict
from functools import cache

from evoh_alfworld.game import STATES, Game
from evoh_alfworld.goals import TREATMENTS, Goal


class World:
    """Mirrors the PDDL facts, oddities included: an object can be in several receptacles, even while it is held."""

    def __init__(self, game: Game) -> None:
        self.game = game
        self.location = game.start
        self.held: str | None = None
        self.opened = set(game.marked["opened"])
        self.states = {state: set(game.marked[state]) for state in STATES}
        self.contents = defaultdict(list, {place: list(things) for place, things in game.contents.items()})
        self.objects_at = defaultdict(list, {place: list(things) for place, things in game.objects_at.items()})
        # TextWorld knows that an object is *not* in a receptacle only once it has been taken out. `look` shows this.
        self.taken_from: set[tuple[str, str]] = set()
        self._of_kind = cache(game.of_kind)

    @property
    def within_reach(self) -> list[str]:
        """The receptacles at the agent's location."""
        return self.game.receptacles_at.get(self.location, [])

    def is_closed(self, receptacle: str) -> bool:
        return receptacle in self.game.marked["openable"] and receptacle not in self.opened

    def take(self, thing: str, receptacle: str) -> None:
        self.held = thing
        self.contents[receptacle].remove(thing)
        self.taken_from.add((thing, receptacle))
        if thing in self.objects_at[self.location]:
            self.objects_at[self.location].remove(thing)

    def put(self, thing: str, receptacle: str) -> None:
        self.held = None
        self.taken_from.discard((thing, receptacle))
        for things in (self.contents[receptacle], self.objects_at[self.location]):
            if thing not in things:
                insort(things, thing)

    def treat(self, verb: str, thing: str) -> None:
        how = TREATMENTS[verb]
        self.states[how.result].add(thing)
        if how.undoes:
            self.states[how.undoes].discard(thing)

    def is_won(self) -> bool:
        return self.satisfies(self.game.goal)

    def satisfies(self, goal: Goal) -> bool:
        wanted, targets = set(self._of_kind(goal.thing)), self._of_kind(goal.target)
        if goal.family == "look":
            lit = self.states["istoggled"].intersection(targets, self.game.marked["toggleable"])
            return self.held in wanted and any(not lit.isdisjoint(self.contents[place]) for place in self.within_reach)
        if how := TREATMENTS.get(goal.family):
            wanted = wanted & self.game.marked[how.trait] & self.states[how.result]
        return any(len(wanted.intersection(self.contents[place])) >= goal.count for place in targets)
