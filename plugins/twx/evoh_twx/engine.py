"""One game in the JVM, in the engine's own terms."""

import msgspec

from evoh import EpisodeError, InputError, derive_seed
from evoh_twx.games import Game
from evoh_twx.jvm import Jvm

WANDERING_AGENTS = {"coin": "CoinGoldAgent", "twc": "TWCGoldAgent"}
"""The engine gives these an unseeded generator, so its gold path for one game differs from call to call."""
GOLD_ATTEMPTS = 50


class Frame(msgspec.Struct, frozen=True, rename="camel"):
    """The engine's state after a command. `score` is the total so far."""

    observation: str
    look: str
    inventory: str
    valid_actions: tuple[str, ...]
    score: float
    tasksuccess: bool
    taskfailure: bool


class Engine:
    def __init__(self, jvm: Jvm, game: Game, parameters: str) -> None:
        self._jvm, self._game = jvm, game
        self._server = jvm.java_class("textworldexpress.runtime.PythonInterface")()
        if complaint := self._server.load(game, parameters):
            raise InputError(f"TextWorldExpress refuses env.{game}: {complaint.strip()}")

    def start(self, fold: str, seed: int) -> tuple[Frame, list[str]]:
        """The first frame and the gold path, which is empty if the engine finds none."""
        if self._game not in WANDERING_AGENTS:
            return self._generate(fold, seed, gold=True), list(self._server.getGoldActionSequence())
        gold = self._wander(fold, seed)
        return self._generate(fold, seed), gold

    def objective(self) -> str:
        return str(self._server.getTaskDescription())

    def step(self, command: str) -> Frame:
        return msgspec.json.decode(self._server.stepJSON(command), type=Frame)

    def _generate(self, fold: str, seed: int, gold: bool = False) -> Frame:
        from py4j.protocol import Py4JJavaError

        try:
            return msgspec.json.decode(self._server.generateNewGameJSON(seed, fold, gold), type=Frame)
        except Py4JJavaError as error:
            reason = error.java_exception.toString().rstrip(". ")
            raise EpisodeError(
                f"TextWorldExpress cannot generate {self._game} with seed {seed}: {reason}. Change env.{self._game}."
            ) from None

    def _wander(self, fold: str, seed: int) -> list[str]:
        agent = self._jvm.java_class(f"textworldexpress.goldagent.{WANDERING_AGENTS[self._game]}")
        # Java's generator starts alike for neighbouring seeds.
        source = self._jvm.java_class("java.util.Random")(derive_seed("gold", seed))
        generator = self._jvm.java_class("scala.util.Random")(source)
        for _ in range(GOLD_ATTEMPTS):
            self._generate(fold, seed)
            outcome = agent(self._server.game()).mkGoldPath(generator)
            if outcome._1():
                return list(outcome._2())
        return []
