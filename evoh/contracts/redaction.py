"""Keeps secrets out of error messages, which are printed and also stored with episodes."""

_stand_ins: dict[str, str] = {}


def hide(secret: str, stand_in: str) -> None:
    """From now on, error messages in this process show `stand_in` instead of `secret`."""
    _stand_ins.setdefault(secret, stand_in)


def redacted(message: str) -> str:
    """The message with each secret of the config replaced by its reference, so that it can be stored."""
    for secret in sorted(_stand_ins, key=len, reverse=True):
        message = message.replace(secret, _stand_ins[secret])
    return message
