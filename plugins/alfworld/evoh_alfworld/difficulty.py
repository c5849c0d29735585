"""How hard a game is, worked out from the game alone, so that it is the same for every policy."""

from evoh import InputError
from evoh_alfworld.game import Game, load_game
from evoh_alfworld.gamefile import GameFile
from evoh_alfworld.goals import TREATMENTS


def difficulty_of(file: GameFile) -> float | None:
    """`blind_search_length`, or None for an edited game that only the stock engine can read."""
    try:
        return round(blind_search_length(load_game(file)), 2)
    except InputError:
        return None


def blind_search_length(game: Game) -> float:
    """About how many commands a player needs who makes no mistakes, but searches the receptacles in random order.

    Take "put a mug in shelf" in a room of 11 open receptacles, 2 of which hold a mug. The first mug turns up after
    (11 + 1) / (2 + 1) = 4 visits on average. Taking it, going to the shelf and putting it there makes 7.
    """
    goal, places = game.goal, list(game.location_of)
    closed = game.marked["openable"] - game.marked["opened"]
    commands_per_visit = 1 + len(closed.intersection(places)) / max(1, len(places))

    def search(kind: str, count: int) -> float:
        things = set(game.of_kind(kind))
        holders = sum(not things.isdisjoint(game.contents.get(place, ())) for place in places)
        # In a random order of n places, the i-th of k marked ones comes at position i (n + 1) / (k + 1) on average.
        return commands_per_visit * max(1, min(count, holders)) * (len(places) + 1) / (holders + 1)

    if goal.family == "look":
        return search(goal.thing, 1) + search(goal.target, 1) + 2  # Take the thing, and use the lamp.
    take_carry_put = 3 * goal.count
    carry_and_treat = 2 if goal.family in TREATMENTS else 0
    return search(goal.thing, goal.count) + take_carry_put + carry_and_treat
