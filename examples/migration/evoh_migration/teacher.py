"""Plays from what the agent sees, with whichever harness actions are on offer."""

import re

import evoh
from evoh import Decision


class MigrationTeacher(evoh.Teacher):
    """Looks where the hints point, then in the other tables."""

    def decide(self, view: evoh.TurnView) -> Decision:
        kind, column, value = re.findall(r"Migrate the (\w+)\. Where the (\w+) is missing, use (.+)", view.objective)[0]
        results = {turn.action: turn.result for turn in view.history}
        plan = [
            Decision("Earlier episodes may know where to look.", f"recall {kind}"),
            Decision("I need the names of the tables.", "tables"),
        ]
        replies = [*view.shown, *(turn.store_reply for turn in view.history if turn.store_reply)]
        hinted = [hint.place for reply in replies for hint in reply.hints if hint.thing == kind]
        for table in [*hinted, *re.findall(r"(\w+)[,.]", results.get("tables", ""))]:
            plan.append(Decision(f"The {kind} may be here.", f"peek {table}"))
            if results.get(f"peek {table}", "").endswith(f" {kind}."):
                plan += [
                    Decision("The search is over, so the plan moves on.", f"commit migrate {table}"),
                    Decision(f"This table has the {kind}.", f"copy {table}"),
                    Decision("The objective says how to fill the gaps.", f"fill {column} with {value}"),
                    Decision("Handing in is final, so I check first.", "check"),
                    Decision("The checks pass.", "finish"),
                ]
                break
        absent = {"recall", "commit"} - set(view.verbs)
        return next(step for step in plan if step.action not in results and step.action.split()[0] not in absent)
