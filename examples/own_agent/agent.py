"""An agent with its own loop, model and world, which borrows Belief, Progress and Experience."""

from collections.abc import Callable
from pathlib import Path

from evoh_bpe import Stores

Model = Callable[[str], str]  # prompt -> action
World = Callable[[str], tuple[str, bool]]  # action -> observation, won


def solve(objective: str, observation: str, world: World, model: Model, memory: Path, max_steps: int = 20) -> bool:
    stores = Stores()
    if memory.exists():
        stores.load(memory)
    session = stores.begin(objective, observation)
    transcript, won = observation, False
    for _ in range(max_steps):
        action = model(f"Objective: {objective}\n{session.prompt()}\n\n{transcript}")
        answer = session.call(action)  # track, commit, recall or note
        if answer is None:
            answer, won = world(action)
            session.watch(action, answer)
        transcript += f"\n> {action}\n{answer}"
        if won:
            break
    stores.learn(session.end(won=won))
    stores.save(memory)
    return won
