"""Chooses a stage's folder under `shared`, so that runs on different servers do not take each other's results.

A stage's key leaves addresses out, since a server may move while a run is under way. But two servers can give one model
name to different weights. So a shared stage that used servers is kept in `KEY-SERVERS`, and any other in `KEY`.
"""

from pathlib import Path

from evoh.contracts.seeds import digest
from evoh.display import say
from evoh.experiment.planned import PlannedStage
from evoh.plugins.components import specify
from evoh.runtime.roles import server_of
from evoh.storage.claims import holds_work, is_done


def shared_folder(stage: PlannedStage, shared: Path, link: Path) -> Path:
    """Where `link`, the stage's folder in its run, should point."""
    own, chosen = shared / _folder_name(stage), _choose(stage, shared, link.resolve().name)
    if chosen != own:
        say(
            f"warning: {stage.name} was started with a server at another address, or an unrecorded one, and is taken "
            "to be the same model. For another model, give it another name or choose new `out` and `shared` folders."
        )
    elif not holds_work(own) and (other := next(filter(is_done, shared.glob(f"{stage.key}-*")), None)):
        say(f"{stage.name}: {other} has this stage from a server at another address, so it is not reused.")
    return chosen


def is_done_in_shared(stage: PlannedStage) -> bool:
    """Whether some run has finished this stage in the shared folder."""
    return stage.settings.shared is not None and is_done(_choose(stage, stage.settings.shared))


def _choose(stage: PlannedStage, shared: Path, linked: str = "") -> Path:
    """Work that the run has started comes first. Last comes work that was stored without its servers."""
    own = shared / _folder_name(stage)
    candidates = [shared / name for name in (linked, own.name, stage.key) if name.startswith(stage.key)]
    return next(filter(holds_work, candidates), own)


def _folder_name(stage: PlannedStage) -> str:
    servers = _servers(stage)
    return f"{stage.key}-{digest(servers)[:8]}" if servers else stage.key


def _servers(stage: PlannedStage) -> list[str]:
    """Those of the stage's roles and environment, and of the stages that it takes inputs from."""
    found = [f"{role} {server}" for role in stage.roles if (server := server_of(stage.settings, role))]
    if "env" in stage.stage.reads:
        found += specify("environment", stage.settings.env, "env").urls()
    return found + [server for parent in stage.parents for server in _servers(parent)]
