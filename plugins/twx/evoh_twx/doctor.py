"""What `evoh doctor` checks for TextWorldExpress."""

from contextlib import closing

import evoh
from evoh_twx.environment import TextWorldExpress
from evoh_twx.jvm import INSTALL_JAVA, find_java


def check_engine() -> evoh.Diagnosis:
    """Start Java and win one game by its gold path."""
    try:
        with closing(TextWorldExpress("coin")) as environment:
            release = environment.describe().fingerprint
            observation = environment.reset(environment.tasks("train")[0], 0)
            for command in observation.oracle:
                observation = environment.step(command)
    except evoh.InputError as error:
        return evoh.Diagnosis(False, str(error))
    except Exception as error:
        return evoh.Diagnosis(False, f"The engine cannot play: {error}", INSTALL_JAVA)
    if not observation.won:
        return evoh.Diagnosis(False, f"A gold path does not win in {release}.", "Reinstall textworld-express.")
    return evoh.Diagnosis(True, f"{release} wins a test game on {find_java()}.")
