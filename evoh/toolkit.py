"""The public API for plugins that add commands: reading config, planning runs and inspecting components.

`evoh compare`, `rescore`, `check`, `doctor` and `--dry-run` are written with these names and those of `evoh` alone.
A component, such as a reward term or an environment, needs none of them.
"""

import importlib
from typing import TYPE_CHECKING

from evoh.config.loading import Experiment, load_config, load_layers, locate, overlay, read_overrides
from evoh.config.references import identity_as_config, interpolate, without_secrets
from evoh.config.settings import Settings
from evoh.contracts.errors import CapReached
from evoh.contracts.paths import typed_path
from evoh.contracts.records import FORMAT_VERSION, TurnKind
from evoh.contracts.redaction import redacted
from evoh.contracts.seeds import digest
from evoh.display import print_table
from evoh.experiment.api import plan
from evoh.experiment.inputs import mark_tests_learned_from, tests_learned_from
from evoh.experiment.job import Inputs
from evoh.experiment.plan import Plan
from evoh.experiment.planned import PlannedStage
from evoh.experiment.runner import run_plan, write_report
from evoh.experiment.status import Status, differences
from evoh.plugins.blame import explain
from evoh.plugins.components import Spec, specify
from evoh.plugins.local import LocalFile, is_local, pinned, pinned_files
from evoh.plugins.options import Option, convert, member_classes, options_of
from evoh.plugins.registry import Plugin, Registration, find, kinds, offered, plugins
from evoh.runtime.environments import environments_at_work, importable_target, open_environment
from evoh.runtime.guard import Backend, EnvironmentRequest, GuardedEnvironment
from evoh.runtime.ranks import launcher_rank
from evoh.runtime.roles import is_service, open_policy
from evoh.runtime.streams import protect_streams
from evoh.storage.claims import is_writable, locked
from evoh.storage.downloads import download
from evoh.storage.files import remove_folder, replacing_file
from evoh.storage.folder import StageRecord
from evoh.storage.intervals import student_quantile, success_interval
from evoh.storage.logs import Log
from evoh.storage.summary import FamilyResult, scores_say_more

__all__ = [
    "FORMAT_VERSION",
    "Backend",
    "CapReached",
    "EnvironmentRequest",
    "Experiment",
    "FamilyResult",
    "GuardedEnvironment",
    "Inputs",
    "LocalFile",
    "Log",
    "Option",
    "Plan",
    "PlannedStage",
    "Plugin",
    "Registration",
    "Settings",
    "Spec",
    "StageRecord",
    "Status",
    "TurnKind",
    "convert",
    "differences",
    "digest",
    "download",
    "environments_at_work",
    "explain",
    "find",
    "identity_as_config",
    "importable_target",
    "interpolate",
    "is_local",
    "is_service",
    "is_writable",
    "kinds",
    "launcher_rank",
    "load_config",
    "load_layers",
    "locate",
    "locked",
    "mark_tests_learned_from",
    "member_classes",
    "offered",
    "open_environment",
    "open_policy",
    "options_of",
    "overlay",
    "pinned",
    "pinned_files",
    "plan",
    "plugins",
    "print_table",
    "protect_streams",
    "read_overrides",
    "redacted",
    "remove_folder",
    "replacing_file",
    "run_plan",
    "scores_say_more",
    "specify",
    "spent",
    "student_quantile",
    "success_interval",
    "tests_learned_from",
    "typed_path",
    "without_secrets",
    "write_report",
]

if TYPE_CHECKING:
    from evoh_spend.ledger import spent
else:

    def __getattr__(name: str) -> object:
        if name != "spent":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return importlib.import_module("evoh_spend.ledger").spent
