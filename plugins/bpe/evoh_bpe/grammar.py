"""Hands the environment's grammar to the stores and consolidators that ask for it."""

from collections.abc import Iterable
from typing import Protocol, runtime_checkable

from evoh import Grammar


@runtime_checkable
class UsesGrammar(Protocol):
    def use_grammar(self, grammar: Grammar | None) -> None:
        """Called before each round of learning."""


def share_grammar(components: Iterable[object], grammar: Grammar | None) -> None:
    for component in components:
        if isinstance(component, UsesGrammar):
            component.use_grammar(grammar)
