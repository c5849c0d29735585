"""A shop's products, and the goals that the reference derives from them."""

import itertools
import random
from collections.abc import Mapping, Sequence
from functools import cached_property

from msgspec import Struct

NO_CEILING = 1_000_000.0


class Product(Struct, frozen=True, kw_only=True, dict=True):
    """One product. The pages show the fields up to `options`, and the others are hidden."""

    id: str
    title: str
    description: str
    features: tuple[str, ...]
    amounts: tuple[float, ...]
    """One price, or the two ends of a range."""
    options: dict[str, tuple[str, ...]]
    """The values of each group, as in {"size": ("small", "large")}."""
    category: str
    query: str
    """The kind of product, as in "men's jeans"."""
    category_path: tuple[str, ...]
    attributes: tuple[str, ...]
    nouns: tuple[str, ...]
    """The nouns of the title, with repeats."""
    instruction: str | None = None
    """The start of its goals' text. A product without one has no goals."""
    wanted_attributes: tuple[str, ...] = ()

    @cached_property
    def price_label(self) -> str:
        return " to ".join(f"${amount}" for amount in self.amounts)

    @cached_property
    def lower_case_text(self) -> str:
        """Where the reward looks for attributes. The line breaks keep a match from spanning two parts."""
        return "\n".join([self.title, self.description, " ".join(self.features)]).lower()

    @property
    def document(self) -> str:
        """The text that a search looks in."""
        options = ", and ".join(f"{group}: {', '.join(values)}" for group, values in self.options.items())
        return " ".join([self.title, self.description, *self.features[:1], options])


class Goal(Struct, frozen=True):
    """One task: a product with one value of each option, under a price ceiling."""

    text: str
    product: Product
    options: tuple[tuple[str, str], ...]
    ceiling: float


class Shop:
    """Everything that episodes share. No episode changes it."""

    def __init__(
        self, products: Sequence[Product], colours: Sequence[str], test_goals: int, price_seed: int, order_seed: int
    ) -> None:
        self.products = {product.id: product for product in products}
        self.colours = tuple(colours)
        self.test_goals = test_goals
        # The draws come from one stream, in the reference's order: all prices, then all ceilings.
        rng = random.Random(price_seed)
        self.prices: Mapping[str, float] = {product.id: _draw_price(product, rng) for product in products}
        self.goals = [goal for product in products for goal in _goals_of(product, self.prices[product.id], rng)]
        random.Random(order_seed).shuffle(self.goals)
        # Imported late, so that listing the plugins does not load NumPy.
        from evoh_webshop.search import Index

        self.index = Index({product.id: product.document for product in products})


def _draw_price(product: Product, rng: random.Random) -> float:
    return product.amounts[0] if len(product.amounts) == 1 else rng.uniform(*product.amounts)


def _goals_of(product: Product, price: float, rng: random.Random) -> list[Goal]:
    if product.instruction is None:
        return []
    ceiling, price_clause = NO_CEILING, ""
    round_prices_above = [float(amount) for amount in range(10, 1000, 10) if amount > price][:4]
    if len(round_prices_above) >= 2:
        ceiling = max(rng.sample(round_prices_above, 2))
        price_clause = f", and price lower than {ceiling:.2f} dollars"
    groups = sorted(product.options)
    goals = []
    for values in itertools.product(*(product.options[group] for group in groups)):
        options = tuple(zip(groups, values, strict=True))
        option_clause = " with " + ", and ".join(f"{group}: {value}" for group, value in options) if options else ""
        goals.append(Goal(product.instruction + option_clause + price_clause, product, options, ceiling))
    return goals
