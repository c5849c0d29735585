"""The hooks that take a plan. They are apart from the other hooks because `plugins` does not know what a plan is."""

from evoh.experiment.plan import Plan
from evoh.plugins.hookspecs import hookspec


class PlanHooks:
    @hookspec(firstresult=True)
    def evoh_dry_run(self, plan: Plan) -> bool | None:
        """Print what the plan would do and cost, for `--dry-run`, and return True."""
