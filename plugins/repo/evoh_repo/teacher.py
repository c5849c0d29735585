"""A privileged teacher, which copies the known fix."""

import json

import evoh
from evoh import Decision, ToolCall


class FixTeacher(evoh.Teacher):
    """Tests, reads each file that the known fix changes, writes the fix, tests again and submits."""

    privileged = True

    def decide(self, view: evoh.TurnView) -> Decision:
        if not view.oracle:
            raise evoh.InputError("The teacher `repo-fix` needs a `fix` for each task.")
        done = [turn.action for turn in view.history]
        if "test" not in done:
            return Decision("First I want to see how the tests fail.", "test")
        call = ToolCall.from_action(view.oracle[0])
        if call.name == "submit":
            if done[-1] != "test":
                return Decision("The fix is in, so I test it.", "test")
            return Decision("Nothing is left to change.", "submit")
        path = call.parse()["path"]
        read = ToolCall("read", json.dumps({"path": path})).action
        if read not in done:
            return Decision(f"The fault may be in {path}.", read)
        return Decision("I see what is wrong, and correct it.", view.oracle[0])
