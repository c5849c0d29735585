"""What this plugin registers."""

from collections.abc import Mapping
from pathlib import Path

from evoh import Command, Components, hookimpl


@hookimpl
def evoh_environments() -> Components:
    return {"webshop": "evoh_webshop.environment:WebShop"}


@hookimpl
def evoh_stores() -> Components:
    return {"webshop": "evoh_webshop.belief:ShopBelief"}


@hookimpl
def evoh_teachers() -> Components:
    return {"webshop": "evoh_webshop.teacher:ShopTeacher"}


@hookimpl
def evoh_experiments() -> Mapping[str, Path]:
    return {path.stem: path for path in (Path(__file__).parent / "experiments").glob("*.yaml")}


@hookimpl
def evoh_commands() -> Mapping[str, Command]:
    return {"data webshop": Command("evoh_webshop.commands:build", "Download or unpack WebShop's 1,000 products.")}


@hookimpl
def evoh_doctor_checks() -> Mapping[str, str]:
    return {"WebShop data": "evoh_webshop.commands:check_data"}
