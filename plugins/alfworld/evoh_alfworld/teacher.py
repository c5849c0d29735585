"""A scripted player of ALFWorld that sees only what the agent sees."""

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal

from msgspec import Meta

from evoh import Decision, EpisodeError, StoreReply, Teacher, Turn, TurnView, derive_seed
from evoh_alfworld import language
from evoh_alfworld.language import APPLIANCES, Objective, kind_of, search_rank

_FIRST_NUMBER = re.compile(r"\d+")


@dataclass
class HouseholdTeacher(Teacher):
    """Searches where `track` has seen the thing, then where `recall` suggests, then everywhere else."""

    commit_rate: Annotated[float, Meta(ge=0, le=1)] = 0.75
    """The share of subgoals that it commits to. The default gives about the 2.3 a win of the paper's teacher."""
    slip_rate: Annotated[float, Meta(ge=0, lt=1)] = 0.0
    """The share of its commands before which it tries a near miss. SFT skips invalid turns, and learns the recovery."""
    thoughts: Literal["prose", "lookup"] = "prose"
    """`lookup` is for a tiny student. Its only thought says if the thing sought can be taken: "egg 2" or "egg no"."""

    def decide(self, view: TurnView) -> Decision:
        goal = language.read_objective(view.objective)
        if goal is None:
            raise EpisodeError(f"The scripted ALFWorld teacher cannot read the task {view.objective!r}.")
        play = _Play(view, goal)
        decision = self._best(play)
        if self.thoughts == "lookup":
            decision = Decision(play.lookup(decision.action), decision.action)
        if self.slip_rate and decision.action in play.commands:
            rng = random.Random(derive_seed(view.seed, len(view.history)))
            if rng.random() < self.slip_rate and (slips := play.near_misses(decision.action)):
                return Decision("I try a command that may not work.", rng.choice(slips))
        return decision

    def _best(self, play: "_Play") -> Decision:
        view = play.view
        subgoal, sought = play.subgoal()
        if note := play.owed_note():
            return note
        at_hand = play.command_for(sought) if sought else None
        if play.may("commit") and not play.moved and derive_seed(view.seed, subgoal) % 100 < 100 * self.commit_rate:
            return Decision("A new stage of the task starts, so I put it on the plan.", play.call("commit", subgoal))
        if at_hand:
            return Decision(f"The {sought} is right here.", at_hand)
        return play.search(sought) if sought else play.deliver()


@dataclass
class _Play:
    """The state of the task, worked out afresh from the turns so far."""

    view: TurnView
    goal: Objective
    held: str = ""
    treated: bool = False
    delivered: dict[str, str] = field(default_factory=dict)
    stage_start: int = 0
    """The first turn after the last pick-up, treatment or delivery."""

    def __post_init__(self) -> None:
        self.commands = self.view.admissible or ()
        for number, turn in enumerate(self.view.history, start=1):
            if turn.kind != "environment":
                continue
            if taken := language.TAKEN.match(turn.result):
                self.held, self.treated, self.stage_start = taken[1], False, number
                self.delivered.pop(self.held, None)
            elif placed := language.PLACED.match(turn.result):
                if kind_of(placed[1]) == self.goal.thing and kind_of(placed[2]) == self.goal.destination:
                    self.delivered[placed[1]] = placed[2]
                self.held, self.stage_start = "", number
            elif turn.verb == self.goal.treatment:
                self.treated, self.stage_start = True, number
        self.stage: Sequence[Turn] = self.view.history[self.stage_start :]
        self.moved = any(turn.kind == "environment" for turn in self.stage)

    def subgoal(self) -> tuple[str, str]:
        """The current subgoal in words, and the kind of thing that it is a search for, if it is one."""
        goal = self.goal
        which = f"second {goal.thing}" if self.delivered else goal.thing
        if not self.held:
            return f"find {which}", goal.thing
        if goal.lamp:
            return f"find {goal.lamp}", goal.lamp
        return f"{goal.treatment if goal.treatment and not self.treated else 'place'} {which}", ""

    def may(self, verb: str) -> bool:
        """Each harness action is worth at most one step in a stage."""
        spelt = self._spelling(verb)
        return spelt in self.view.verbs and all(turn.verb != spelt for turn in self.stage)

    def call(self, verb: str, argument: str) -> str:
        return f"{self._spelling(verb)} {argument}"

    def _spelling(self, verb: str) -> str:
        """The verb with the method's prefix, if it has one: "/track" for "track"."""
        return min((offered for offered in self.view.verbs if offered.endswith(verb)), key=len, default=verb)

    def owed_note(self) -> Decision | None:
        if not self.held or self.stage or not self.may("note"):
            return None
        taken = language.TAKEN.match(self.view.history[-1].result)
        if taken is None or all(turn.verb != self._spelling("recall") for turn in self.view.history):
            return None
        thing, place = kind_of(taken[1]), kind_of(taken[2])
        if place in self._hinted(thing) or self.delivered:
            return None
        note = self.call("note", f"found {thing} at {place}")
        return Decision("The hints did not have this place, so I leave a note.", note)

    def command_for(self, sought: str) -> str | None:
        start = f"use {sought} " if self.held else f"take {sought} "
        wanted = (each for each in self.commands if each.startswith(start))
        return next((each for each in wanted if " ".join(each.split()[1:3]) not in self.delivered), None)

    def lookup(self, action: str) -> str:
        """Empty unless things can be taken and the action is a command."""
        if action not in self.commands or not any(each.startswith("take ") for each in self.commands):
            return ""
        taking = self.command_for(self.goal.thing)
        return " ".join(taking.split()[1:3]) if taking else f"{self.goal.thing} no"

    def search(self, sought: str) -> Decision:
        history = self.view.history
        if self.stage_start and self.may("track") and not self.moved:
            return Decision(f"I may have passed a {sought} already.", self.call("track", sought))
        goes = [command.removeprefix("go to ") for command in self.commands if command.startswith("go to ")]
        tried = {turn.action for turn in self.stage}
        for finding in (each for reply in self._replies(self.stage) for each in reply.findings):
            fresh = kind_of(finding.thing) == sought and finding.thing not in self.delivered
            if fresh and finding.place in goes and f"go to {finding.place}" not in tried:
                return Decision(f"I saw {finding.thing} at {finding.place}.", f"go to {finding.place}")
        if self.may("recall") and all(turn.action != self.call("recall", sought) for turn in history):
            return Decision(f"Earlier episodes may know where a {sought} tends to be.", self.call("recall", sought))
        if door := next((command for command in self.commands if command.startswith("open ")), None):
            return Decision(f"The {sought} may be inside.", door)
        # Without Belief it cannot tell what it passed on an earlier search, and has to look again.
        searched = _reached(self.stage, self.commands)
        searched.update(place for reply in self._replies(self.stage) for place in reply.searched)
        hinted = self._hinted(sought)
        places = (
            [each for each in goes if each not in searched] or [e for e in goes if f"go to {e}" not in tried] or goes
        )
        if not places:
            raise EpisodeError("The scripted ALFWorld teacher has nowhere to go.")
        place = min(places, key=lambda each: _search_rank(each, hinted))
        reason = "The hints suggest it" if kind_of(place) in hinted else "I have not searched it"
        return Decision(f"No {sought} here. Next is {place}: {reason}.", f"go to {place}")

    def deliver(self) -> Decision:
        goal, treating = self.goal, bool(self.goal.treatment) and not self.treated
        target = APPLIANCES[goal.treatment] if treating else next(iter(self.delivered.values()), goal.destination)
        there = [each for each in self.commands if f"{each} ".find(f" {target} ") > 0]
        for verb in (goal.treatment,) if treating else ("move", "put", "open"):
            if command := next((each for each in there if each.startswith(f"{verb} ")), None):
                return Decision(f"I am at the {kind_of(target)} with {self.held}.", command)
        goes = [command for command in there if command.startswith("go to ")]
        if not goes:
            raise EpisodeError(f"The scripted ALFWorld teacher finds no way to the {target}.")
        return Decision(f"I have {self.held} and need the {kind_of(target)}.", min(goes, key=_number))

    def near_misses(self, command: str) -> list[str]:
        """Inadmissible commands like those that a learner gives in place of this one."""
        last = next((turn.action for turn in reversed(self.view.history) if turn.kind == "environment"), "")
        slips = [last, _FIRST_NUMBER.sub(lambda number: str(int(number[0]) % 3 + 1), command, count=1)]
        if (sought := self.subgoal()[1]) and command.startswith("go to "):
            slips += [f"go to {kind} 1" for kind in self._hinted(sought)]
            if last.startswith(("go to ", "open ")):
                kind, number = last.split()[-2:]
                slips += [f"go to {kind} {int(number) + 1}", f"open {kind} {number}"]
                slips.append(f"use {sought} 1" if self.held else f"take {sought} 1 from {kind} {number}")
        return [slip for slip in slips if slip and slip not in self.commands]

    def _replies(self, turns: Sequence[Turn]) -> list[StoreReply]:
        return [*(turn.store_reply for turn in turns if turn.store_reply), *self.view.shown]

    def _hinted(self, thing: str) -> list[str]:
        hints = (hint for reply in self._replies(self.view.history) for hint in reply.hints)
        return list(dict.fromkeys(hint.place for hint in hints if hint.thing == thing))


def _reached(turns: Sequence[Turn], commands: Sequence[str]) -> set[str]:
    """Receptacles that could be examined. Several can share a spot, and then all are within reach."""
    lists = [commands, *(turn.admissible_commands or () for turn in turns)]
    return {command[8:] for each in lists for command in each if command.startswith("examine ")}


def _search_rank(place: str, hinted: list[str]) -> tuple[int, int, str, int]:
    kind = kind_of(place)
    hint = hinted.index(kind) if kind in hinted else len(hinted)
    return hint, *search_rank(place)


def _number(name: str) -> int:
    return int(name.rpartition(" ")[2])
