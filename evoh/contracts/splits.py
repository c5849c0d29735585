"""The rule that keeps evaluation games out of training."""

from evoh.contracts.errors import InputError

TRAIN, HOLDOUT = "train", "holdout"


def check_training_split(split: str, learner: str) -> None:
    """Refuse to learn from any split but `train`. `learner` names what would learn, such as a stage."""
    if split != TRAIN:
        raise InputError(f"{learner} would learn from the split {split!r}. Only `train` is for learning.")
