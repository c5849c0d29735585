"""What this plugin registers. The classes are imported on first use."""

import evoh


@evoh.hookimpl
def evoh_environments() -> evoh.Components:
    return {"migration": "evoh_migration.environment:Migration"}


@evoh.hookimpl
def evoh_stores() -> evoh.Components:
    return {"migration": "evoh_migration.belief:TableBelief"}


@evoh.hookimpl
def evoh_teachers() -> evoh.Components:
    return {"migration": "evoh_migration.teacher:MigrationTeacher"}
