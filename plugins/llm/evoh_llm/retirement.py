"""When hosted models are shut down, as announced in anthropic 2.25 and openai 3.76."""

import datetime
import re

DAYS_OF_NOTICE = 120

_SHUTDOWNS = {
    "2024-12-06": "gpt-4-vision-preview",
    "2025-06-06": "gpt-4-32k",
    "2025-07-28": "o1-preview",
    "2025-10-27": "o1-mini",
    "2026-02-12": "codex-mini-latest",
    "2026-02-17": "chatgpt-4o-latest",
    "2026-03-26": "gpt-4-turbo-preview gpt-4-0125-preview",
    "2026-07-23": "gpt-5-chat-latest gpt-5.1-chat-latest gpt-5.1-codex",
    "2026-08-10": "gpt-5.2-chat-latest gpt-5.3-chat-latest",
    "2026-10-23": "gpt-3.5-turbo gpt-3.5-turbo-0125 gpt-4 gpt-4-0613 gpt-4-turbo gpt-4o-2024-05-13 gpt-4.1-nano "
    "o1 o3-mini o4-mini",
    "2026-12-11": "gpt-5 gpt-5-mini gpt-5-nano o3",
    "2027-01-14": "gpt-4.1 gpt-4.1-mini gpt-4o gpt-4o-mini",
    "2027-01-22": "claude-opus-4-5",
    "2027-04-01": "gpt-5.1 gpt-5.4-nano",
}
LAST_DAYS = {model: datetime.date.fromisoformat(day) for day, models in _SHUTDOWNS.items() for model in models.split()}

_SNAPSHOT = re.compile(r"-\d{4}-?\d\d-?\d\d$")


def retirement_notice(model: str, today: datetime.date | None = None) -> str | None:
    """A sentence such as "gpt-5 was retired on 2026-12-11.", or None if no shutdown is past or near."""
    last_day = LAST_DAYS.get(model) or LAST_DAYS.get(_SNAPSHOT.sub("", model))
    today = today or datetime.date.today()
    if last_day is None or (last_day - today).days > DAYS_OF_NOTICE:
        return None
    return f"{model} {'was' if last_day <= today else 'will be'} retired on {last_day}."
