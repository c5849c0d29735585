"""Finds and reads a WebShop data folder."""

import os
import re
from pathlib import Path
from typing import Annotated, TypeVar

from msgspec import Meta, Struct

import evoh
from evoh_webshop.shop import Product

PRODUCTS_FILE = "items_shuffle_1000.json"
ATTRIBUTES_FILE = "items_ins_v2_1000.json"
COLOURS_FILE = "colours.json"
NOUNS_FILE = "title_nouns_spacy380.json"
FILES = (PRODUCTS_FILE, ATTRIBUTES_FILE, COLOURS_FILE, NOUNS_FILE)

VARIABLE = "WEBSHOP_DATA"
DEFAULT_PRICE = 100.0

REBUILD = "Run `evoh data webshop` to build the folder again."
_CATEGORY_SEPARATOR = "\u203a"

T = TypeVar("T")


class _OptionValue(Struct):
    value: str


class Listing(Struct):
    """A product as the products file has it."""

    asin: str
    name: str
    full_description: str
    small_description: str | list[str]
    category: str
    query: str
    product_category: str
    pricing: str | None = None
    customization_options: dict[str, list[_OptionValue] | None] | Annotated[str, Meta(max_length=0)] | None = None


class _Hidden(Struct):
    attributes: tuple[str, ...] = ("DUMMY_ATTR",)
    instruction: str | None = None
    instruction_attributes: tuple[str, ...] = ()


def data_folder(given: str | None) -> Path:
    """The given folder, else the one in WEBSHOP_DATA, else ~/.cache/webshop."""
    return Path(os.path.expanduser(given or os.environ.get(VARIABLE) or "~/.cache/webshop")).absolute()  # noqa: PTH111


def require_files(folder: Path) -> list[Path]:
    """The folder's four files, or an error that names those missing."""
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        fault = "There is no WebShop data" if len(missing) == len(FILES) else f"WebShop lacks {', '.join(missing)}"
        raise evoh.InputError(
            f"{fault} in {folder}. Run `evoh data webshop`, or set env.data or {VARIABLE} to a folder that it built. "
            "env.shop=generated needs no download."
        )
    return [folder / name for name in FILES]


def read_listings(folder: Path) -> list[Listing]:
    """The listings in file order, without those that the reference skips."""
    kept: dict[str, Listing] = {}
    for listing in _read(folder / PRODUCTS_FILE, list[Listing]):
        if listing.asin != "nan" and len(listing.asin) <= 10:
            kept.setdefault(listing.asin, listing)
    return list(kept.values())


def read_products(folder: Path) -> list[Product]:
    listings = read_listings(folder)
    hidden = _read(folder / ATTRIBUTES_FILE, dict[str, _Hidden])
    nouns = _read(folder / NOUNS_FILE, dict[str, tuple[str, ...]])
    # One product more or less would renumber every goal, so the test split would silently be another.
    if unmatched := nouns.keys() ^ {listing.asin for listing in listings}:
        raise evoh.InputError(
            f"{folder / PRODUCTS_FILE} and {NOUNS_FILE} hold different products: only one has {min(unmatched)}. "
            + REBUILD
        )
    products = [_product(each, hidden.get(each.asin, _Hidden()), nouns[each.asin], folder) for each in listings]
    if all(product.instruction is None for product in products):
        raise evoh.InputError(f"{folder / ATTRIBUTES_FILE} has no instruction for any product. {REBUILD}")
    return products


def read_colours(folder: Path) -> list[str]:
    colours = _read(folder / COLOURS_FILE, list[str])
    if not colours:
        raise evoh.InputError(f"{folder / COLOURS_FILE} is damaged: it lists no colours. {REBUILD}")
    return colours


def _read(path: Path, kind: type[T]) -> T:
    try:
        return evoh.read_json(path, kind)
    except evoh.InputError as error:
        raise evoh.InputError(f"{error} {REBUILD}") from None


def _product(listing: Listing, hidden: _Hidden, nouns: tuple[str, ...], folder: Path) -> Product:
    try:
        amounts = [float(re.sub(r"[^\d.]", "", piece)) for piece in (listing.pricing or "").split("$")[1:]]
    except ValueError:
        raise evoh.InputError(
            f"{folder / PRODUCTS_FILE} is damaged: {listing.asin} has the price {listing.pricing!r}. {REBUILD}"
        ) from None
    groups = listing.customization_options if isinstance(listing.customization_options, dict) else {}
    features = listing.small_description
    return Product(
        id=listing.asin,
        title=listing.name,
        description=listing.full_description,
        features=(features,) if isinstance(features, str) else tuple(features),
        amounts=tuple(amounts[:2]) or (DEFAULT_PRICE,),
        options={
            group.lower(): tuple(each.value.strip().replace("/", " | ").lower() for each in values)
            for group, values in groups.items()
            if values is not None
        },
        category=listing.category,
        query=listing.query.lower().strip(),
        category_path=tuple(part.strip() for part in listing.product_category.split(_CATEGORY_SEPARATOR)),
        attributes=hidden.attributes,
        nouns=nouns,
        instruction=hidden.instruction,
        wanted_attributes=hidden.instruction_attributes,
    )
