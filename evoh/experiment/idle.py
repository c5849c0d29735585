"""Finds settings that are valid and yet have no effect, which a user would otherwise take to be in force."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from evoh.config.settings import EVALUATION_ONLY
from evoh.experiment.planned import PlannedStage


def idle_settings(stages: Sequence[PlannedStage], changes: Mapping[str, Any]) -> Iterator[str]:
    """`changes` are the overrides. A shared file may well hold more than one run needs, so it is not looked at."""
    called = {role for stage in stages for role in stage.roles}
    roles = changes.get("roles")
    for role in sorted(roles.keys() - called) if isinstance(roles, Mapping) else ():
        if any(role in stage.settings.roles for stage in stages):
            yield (
                f"roles.{role} has no effect, since no stage calls that role. A component calls one only if its "
                f"options ask for a model: see `evoh plugins`. Called here: {', '.join(sorted(called)) or 'none'}."
            )
    for key in (*EVALUATION_ONLY, "max_steps", "seed"):
        wanted = changes.get(key)
        values = wanted if isinstance(wanted, list) else [wanted]
        if wanted is not None and not any(str(getattr(stage.settings, key)) in map(str, values) for stage in stages):
            yield f"{key}={wanted} has no effect, since no stage takes it from the top. Write stages.STAGE.{key}."
