"""The score of a purchase: `type * (attributes met + options met + price met) / (attributes + options + 1)`."""

import re
from collections.abc import Collection
from difflib import SequenceMatcher
from functools import lru_cache

from evoh_webshop.shop import Goal, Product, Shop

SIMILAR_ABOVE = 85

_WORD = re.compile(r"\w+")
_WITHOUT_LATIN_1 = dict.fromkeys(range(128, 256))


def score(shop: Shop, goal: Goal, product: Product, chosen: Collection[str], *, exact_options: bool) -> float:
    """From 0 to 1. `chosen` holds the option values that were clicked."""
    if exact_options:
        options = sum(value in chosen for _, value in goal.options)
    else:
        options = _similar_options(goal, chosen, shop.colours)
    price = shop.prices[product.id] <= goal.ceiling
    wanted = len(goal.product.wanted_attributes) + len(goal.options) + 1
    return (_attributes_met(goal, product) + options + price) / wanted * _type_factor(goal.product, product)


def _attributes_met(goal: Goal, product: Product) -> int:
    return sum(
        wanted in product.lower_case_text or any(_similar(own, wanted) for own in product.attributes)
        for wanted in goal.product.wanted_attributes
    )


def _similar_options(goal: Goal, chosen: Collection[str], colours: tuple[str, ...]) -> int:
    """The reference cuts a chosen "black1901" to "black" but leaves the goal's whole, so some goals cannot be won."""
    bought = [_cut_to_colour(value, colours) for value in chosen]
    wanted = [_cut_to_colour(pair, colours) for pair in goal.options]
    return sum(any(_similar(value, option) for value in bought) for option in wanted)


@lru_cache(maxsize=16_384)
def _cut_to_colour(option: str | tuple[str, str], colours: tuple[str, ...]) -> str:
    """The first colour in the option, else its text. A goal's (group, value) pair holds a colour only as a whole."""
    return next((colour for colour in colours if colour in option), str(option))


def _type_factor(wanted: Product, bought: Product) -> float:
    shared_nouns = len(set(wanted.nouns) & set(bought.nouns)) / len(wanted.nouns) if wanted.nouns else 0.2
    if shared_nouns == 0:
        return 0.0
    if shared_nouns < 0.1:
        return 0.1
    same_kind = wanted.query == bought.query or len(set(wanted.category_path) & set(bought.category_path)) >= 2
    return 1.0 if same_kind or shared_nouns > 0.2 else 0.5


@lru_cache(maxsize=65_536)
def _similar(first: str, second: str) -> bool:
    """Whether the token-set ratio is over 85, as thefuzz 0.19 computes it. Later releases use another ratio."""
    one, other = _words(first), _words(second)
    if not one or not other:
        return False
    shared = sorted(one & other)
    left, right = " ".join(shared + sorted(one - other)), " ".join(shared + sorted(other - one))
    common = " ".join(shared)
    return _close(left, right) or (bool(common) and (_close(common, left) or _close(common, right)))


def _close(first: str, second: str) -> bool:
    # Most pairs fail on an upper bound of the matching characters, which is far cheaper than the ratio.
    most_matches = min(sum(map(second.__contains__, first)), sum(map(first.__contains__, second)))
    if 200 * most_matches <= SIMILAR_ABOVE * (len(first) + len(second)):
        return False
    return round(100 * SequenceMatcher(None, first, second).ratio()) > SIMILAR_ABOVE


@lru_cache(maxsize=16_384)
def _words(text: str) -> frozenset[str]:
    return frozenset(word.lower() for word in _WORD.findall(text.translate(_WITHOUT_LATIN_1)))
