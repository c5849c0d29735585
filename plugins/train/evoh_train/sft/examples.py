"""SFT's rows as token ids, and the joining of a conversation's calls into one."""

from typing import Any, NamedTuple

import numpy as np


class Example(NamedTuple):
    """A row's ids, and the positions of the replies in it. The loss covers those alone."""

    ids: "np.ndarray[Any, Any]"
    replies: tuple[range, ...]

    @classmethod
    def of(cls, prompt: tuple[int, ...], reply: tuple[int, ...]) -> "Example":
        return cls(np.array(prompt + reply, dtype=np.int32), (range(len(prompt), len(prompt) + len(reply)),))

    @property
    def prompt_length(self) -> int:
        return self.replies[0].start

    def extends(self, before: "Example") -> bool:
        """Whether its prompt starts with all of the other row, so that it can train that row's replies too."""
        length = len(before.ids)
        return length <= self.prompt_length and np.array_equal(self.ids[:length], before.ids)

    def after(self, before: "Example") -> "Example":
        return Example(self.ids, before.replies + self.replies)
