from collections.abc import Mapping

import evoh


@evoh.hookimpl
def evoh_commands() -> Mapping[str, evoh.Command]:
    return {
        "new": evoh.Command("evoh_devkit.new:new", "Write a new plugin package."),
        "check": evoh.Command("evoh_devkit.check:check", "Check a component against its contract."),
        "doctor": evoh.Command("evoh_devkit.doctor:doctor", "Check this installation and print the fixes."),
    }
