"""Text that every file and service can hold."""


def storable(text: str) -> str:
    """Write each lone surrogate as its escape. JSON can spell one, and a file's name can hold one, but UTF-8 cannot."""
    return text.encode(errors="backslashreplace").decode()
