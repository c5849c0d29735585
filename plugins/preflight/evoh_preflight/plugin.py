import evoh
from evoh.toolkit import Plan


@evoh.hookimpl
def evoh_dry_run(plan: Plan) -> bool:
    from evoh_preflight.dry_run import preview

    preview(plan)
    return True
