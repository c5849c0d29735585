"""What this plugin registers."""

from collections.abc import Sequence

import evoh
from evoh_preflight.forecasts import POLICY_FORECAST, STAGE_FORECAST, PolicyForecast, StageForecast


@evoh.hookimpl
def evoh_kinds() -> Sequence[evoh.Kind]:
    return (
        evoh.Kind(POLICY_FORECAST, "evoh_policy_forecasts", PolicyForecast),
        evoh.Kind(STAGE_FORECAST, "evoh_stage_forecasts", StageForecast),
    )


@evoh.hookimpl
def evoh_dry_run(experiment: str | None, overrides: Sequence[str], until: str | None) -> bool:
    from evoh_preflight.dry_run import dry_run

    dry_run(experiment, overrides, until)
    return True


@evoh.hookimpl
def evoh_rehearse(experiment: str | None, overrides: Sequence[str], until: str | None) -> bool:
    from evoh.toolkit import plan
    from evoh_preflight.rehearsal import rehearse

    real = plan(experiment, *overrides).until(until)
    rehearse([("", real)], real.folder)
    return True
