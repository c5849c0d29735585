"""A data folder of three invented products, in the upstream format."""

import json

import pytest

import evoh
from evoh_webshop.environment import WebShop


def listing(asin, name, pricing, options="", query="Mugs ", features=("Holds tea ",)):
    return {
        "asin": asin,
        "name": name,
        "full_description": "",
        "small_description": features,
        "pricing": pricing,
        "customization_options": options,
        "category": "garden",
        "query": query,
        "product_category": "Home",
    }


@pytest.fixture
def shop_folder(tmp_path):
    options = {"Color": [{"value": " Black7"}, {"value": "Red/White"}], "Size": [{"value": "Large"}], "Style": None}
    files = {
        "items_shuffle_1000.json": [
            listing("A1", "Stone Mug", "$8.50", options),
            listing("A2", "Tin Mug", "$5.00 - $1,200.00", features="Dishwasher safe"),
            listing("A3", "Oak Stool", None, query="stools"),
            listing("A1", "A repeated id", "$1.00"),
            listing("nan", "No id", "$1.00"),
        ],
        "items_ins_v2_1000.json": {
            "A1": {"attributes": ["hand made"], "instruction": "Find me mugs", "instruction_attributes": ["hand made"]}
        },
        "colours.json": ["black", "red"],
        "title_nouns_spacy380.json": {"A1": ["stone", "mug"], "A2": ["tin", "mug"], "A3": ["oak", "stool"]},
    }
    folder = tmp_path / "shop"
    folder.mkdir()
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder


@pytest.fixture
def visit(shop_folder):
    """Starts the goal that asks for a colour, and gives the environment and its first observation."""

    def start(colour="black7", **options):
        shop = WebShop(data=str(shop_folder), **options)
        for task in (evoh.Task("test/0", "test"), evoh.Task("test/1", "test")):
            first = shop.reset(task, 0)
            if colour in first.objective:
                return shop, first
        raise AssertionError(f"No goal asks for {colour}")

    return start
