"""Short, safe forms of the text that comes from users: ids, tags and labels."""

from collections.abc import Mapping
from typing import Any

type Row = dict[str, Any]
"""One row of a published table, by column name."""

_ITEMS_PER_NAME = 3


def truncate(value: object, length: int = 40) -> str:
    """Return a value as one line of at most `length` characters, safe to print in a terminal."""
    text = "".join(character if character.isprintable() else "\ufffd" for character in str(value))
    if len(text) <= length:
        return text
    return f"{text[: length - 1]}…"


def stale_lines(reasons: Mapping[str, str]) -> list[str]:
    """Return a line for each stale table."""
    return [f"{table} is stale: {reason}" for table, reason in reasons.items()]


def dimension_name(row: Mapping[str, Any]) -> str:
    """Name a row of the table `dimensions` after its top tags, or else after its top users."""
    if tags := row.get("top_tags"):
        return _list_first(tags)
    return f"around {_list_first(row['top_users'])}"


def _list_first(items: list[object]) -> str:
    return ", ".join(truncate(item) for item in items[:_ITEMS_PER_NAME])
