"""A small invented shop, which needs no download."""

import random
from typing import NamedTuple

from evoh_webshop.shop import Product

PRODUCTS = 150
TEST_GOALS = 50
COLOURS = ("black", "blue", "brown", "green", "grey", "orange", "pink", "purple", "red", "white")


class _Department(NamedTuple):
    kinds: tuple[str, ...]
    attributes: tuple[str, ...]
    options: dict[str, tuple[str, ...]]


_BRANDS = ("Alder", "Brisk", "Corvo", "Dunmore", "Elkin", "Farrow", "Gale", "Hollis")
_DEPARTMENTS = {
    "beauty": _Department(
        ("shampoo", "soap", "lotion"),
        ("cruelty free", "long lasting", "plant based", "travel size", "fast absorbing"),
        {"scent": ("cedar", "jasmine", "vanilla", "citrus", "lavender")},
    ),
    "electronics": _Department(
        ("headphones", "speakers", "chargers"),
        ("high speed", "water resistant", "easy carry", "heavy duty", "low power"),
        {"color": COLOURS},
    ),
    "fashion": _Department(
        ("shirts", "jackets", "trousers"),
        ("machine wash", "slim fit", "quick drying", "organic cotton", "wrinkle resistant"),
        {"color": COLOURS, "size": ("petite", "small", "medium", "large", "tall")},
    ),
    "garden": _Department(
        ("lamps", "shelves", "stools"),
        ("solid wood", "easy clean", "space saving", "hand painted", "steel frame"),
        {"color": COLOURS},
    ),
    "grocery": _Department(
        ("crackers", "granola", "cookies"),
        ("gluten free", "low sugar", "high protein", "whole grain", "individually wrapped"),
        {"flavor": ("almond", "cinnamon", "ginger", "honey", "sesame")},
    ),
}


def generate_products() -> list[Product]:
    """The same products every time. Ten share each kind, so a search's first result is not always the right one."""
    rng = random.Random(0)
    categories = list(_DEPARTMENTS)
    return [_product(number, categories[number % len(categories)], rng) for number in range(PRODUCTS)]


def _product(number: int, category: str, rng: random.Random) -> Product:
    department = _DEPARTMENTS[category]
    kind = department.kinds[number // len(_DEPARTMENTS) % len(department.kinds)]
    brand = rng.choice(_BRANDS)
    in_title, in_features, in_description = rng.sample(department.attributes, 3)
    price = rng.randrange(500, 9000) / 100
    return Product(
        id=f"G{number:09d}",
        title=f"{brand} {in_title} {kind}".title(),
        description=f"Our {kind}, known for being {in_description}.",
        features=(in_features.capitalize(), f"Made by {brand}"),
        amounts=(price, round(price * 1.5, 2)) if rng.random() < 0.1 else (price,),
        options={group: tuple(rng.sample(values, rng.randint(1, 3))) for group, values in department.options.items()},
        category=category,
        query=kind,
        category_path=(category, kind),
        attributes=(in_title, in_features, in_description),
        nouns=(brand.lower(), kind),
        instruction=f"Find me {in_title}, {in_features} {kind}",
        wanted_attributes=(in_title, in_features),
    )
