"""Pages of a sorted sequence. A cursor is the last key of the page before, so additions never shift a page."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import TypeVar

Key = TypeVar("Key", int, str)


def page_of(
    keys: Sequence[Key], cursor: Key | None, limit: int, *, descending: bool = False
) -> tuple[Sequence[Key], Key | None]:
    """Up to `limit` of the ascending `keys` beyond `cursor`, and the next page's cursor if there are more."""
    if descending:
        end = len(keys) if cursor is None else bisect_left(keys, cursor)
        page = keys[max(0, end - limit) : end][::-1]
        more = end > limit
    else:
        start = 0 if cursor is None else bisect_right(keys, cursor)
        page = keys[start : start + limit]
        more = start + limit < len(keys)
    return page, page[-1] if page and more else None
