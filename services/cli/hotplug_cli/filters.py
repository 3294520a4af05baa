"""The options that choose runs, which several commands share."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, TypeAlias

from typer import Option

Filters: TypeAlias = dict[str, Any]
"""The filters that were given, under the names of `RunFilter`'s fields."""

Tenant = Annotated[str | None, Option(help="The tenant that owns it.")]
User = Annotated[str | None, Option(help="The user who owns it.")]

_OPTIONS = {
    "status": Annotated[str | None, Option(help="Such as interrupted or failed.")],
    "tenant": Tenant,
    "user": User,
    "component": Annotated[str | None, Option(help="The agent or graph that was invoked.")],
    "thread_id": Annotated[str | None, Option("--thread", "--thread-id", help="The thread's id.")],
    "tag": Annotated[str | None, Option(help="One of the run's tags.")],
    "error": Annotated[str | None, Option(help="The error's code, such as provider_unavailable.")],
    "waiting": Annotated[
        str | None, Option(metavar="REASON", help="start, sleep, signal, provider or limit; or true or false.")
    ],
    "revision": Annotated[int | None, Option(help="The revision that it is pinned to.")],
    "since": Annotated[str | None, Option(help="Created since then, such as 1h, 2027-03-01 or 2027-03-01T09:00Z.")],
    "until": Annotated[str | None, Option(help="Created before then.")],
}


def with_filters(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command an option for each filter, in place of its keyword parameter `filters`, which collects them."""

    @wraps(command)
    def collect_filters(**options: Any) -> None:
        values = {name: options.pop(name) for name in _OPTIONS}
        command(**options, filters={name: value for name, value in values.items() if value is not None})

    parameters = []
    for parameter in inspect.signature(command).parameters.values():
        if parameter.name == "filters":
            for name, annotation in _OPTIONS.items():
                parameters.append(parameter.replace(name=name, annotation=annotation, default=None))
        else:
            parameters.append(parameter)
    collect_filters.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return collect_filters
