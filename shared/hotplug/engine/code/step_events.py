"""The events of a step that code takes, such as with `ctx.step`.

They leave the step's result out. Code keeps things there that no reader should see, such as a token that it fetched.
"""

from hotplug.engine.scope import Scope
from hotplug.types.base import Json
from hotplug.types.errors import ErrorInfo


def announce_step(scope: Scope, name: str) -> None:
    scope.emit("agent.step_started", {"name": name})


def report_step(scope: Scope, name: str, output: Json, error: ErrorInfo | None) -> None:
    if error:
        scope.emit("agent.step_failed", {"name": name, "error": error.brief()}, "error")
    else:
        scope.emit("agent.step_completed", {"name": name})
