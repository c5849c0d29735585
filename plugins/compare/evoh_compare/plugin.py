from collections.abc import Mapping
from pathlib import Path

import evoh


@evoh.hookimpl
def evoh_commands() -> Mapping[str, evoh.Command]:
    return {
        "compare": evoh.Command("evoh_compare.command:compare", "Run rows by splits by seeds, and print one table."),
        "export": evoh.Command("evoh_compare.export:export", "Write episodes as Parquet or CSV, or SFT rows as chats."),
        "rescore": evoh.Command("evoh_compare.rescoring.command:rescore", "Apply reward terms to recorded episodes."),
    }


@evoh.hookimpl
def evoh_describe_difference(reference: Path, other: Path) -> str:
    from evoh_compare.paired import describe_change, paired_change

    change = paired_change(reference, other)
    return describe_change(change) if change else "they have no game in common"
