"""What an entry puts around the user's own object, and the way back to that object."""

from functools import partial
from typing import Any


class Wrapper:
    """A change health-checks `inner`, and discovery shows its docstring."""

    inner: Any


def unwrapped(instance: Any) -> Any:
    if isinstance(instance, Wrapper):
        return unwrapped(instance.inner)
    return unwrapped(instance.func) if isinstance(instance, partial) else instance
