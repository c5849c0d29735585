from dataclasses import dataclass, field

import evoh


@dataclass
class World(evoh.Environment):
    token: str = ""
    size: int = 1
    key: evoh.Secret[str] = ""
    headers: dict[str, str] = field(default_factory=dict)
    url: evoh.Operational[str] = ""

    def describe(self):
        return evoh.EnvironmentInfo(("train", "test"), fingerprint="first", isolated=False)

    def tasks(self, split):
        return [evoh.Task(f"{split}/0", split)]

    def reset(self, task, seed):
        return evoh.Observation("A door.")

    def step(self, action):
        return evoh.Observation("Done.", won=True, ended=True)


def bonus(episode: evoh.Episode, size: float = 1.0) -> float:
    return size
