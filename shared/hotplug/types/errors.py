"""Every error that Hotplug raises. Each has a stable `code`, and arrives as the same type over the wire."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from hotplug.types.base import Record


class Problem(Record):
    """One thing that is wrong with a change."""

    code: str
    """The code of the error that it would be on its own."""
    message: str
    """The cause and the remedy."""
    component: str | None = None
    """The id of the component at fault."""
    path: tuple[str | int, ...] = ()
    """The keys that lead to the faulty value, within the component's entry."""
    file: str | None = None
    """The manifest that has the entry."""
    line: int | None = None
    """The line in that file."""
    replica: str | None = None
    """The replica that found it."""

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part)
        subject = ".".join(str(part) for part in (self.component, *self.path) if part is not None)
        replica = self.replica and f"on {self.replica}"
        return ": ".join(part for part in (place, subject, replica, self.message) if part)


class ErrorInfo(Record):
    """An error as it is stored and sent."""

    code: str
    """A stable name for the kind of error."""
    message: str
    """The cause and the remedy."""
    problems: tuple[Problem, ...] = ()
    """Each fault of a refused change."""

    def exception(self) -> "HotplugError":
        error = ERRORS.get(self.code, HotplugError)(self.message, problems=self.problems)
        error.code = self.code
        return error

    def brief(self) -> dict[str, str]:
        return {"code": self.code, "message": self.message}


ERRORS: dict[str, type["HotplugError"]] = {}


class HotplugError(Exception):
    """Something failed that has no more specific code."""

    code: str = "internal"

    def __init_subclass__(cls, *, code: str | None = None) -> None:
        if code:
            cls.code = code
            ERRORS[code] = cls

    def __init__(self, message: str, *, problems: Sequence[Problem] = ()) -> None:
        super().__init__(message)
        self.message = message
        self.problems = tuple(problems)

    @property
    def info(self) -> ErrorInfo:
        return ErrorInfo(code=self.code, message=self.message, problems=self.problems)

    @classmethod
    def problem(cls, message: str, component: str | None = None, path: Iterable[str | int] = ()) -> Problem:
        return Problem(code=cls.code, message=message, component=component, path=tuple(path))


class DuplicateComponent(HotplugError, code="duplicate_component"):
    """The name is taken, or two tools would be offered under one name."""


class ComponentNotFound(HotplugError, code="component_not_found"):
    """No component has that name."""


class InvalidName(HotplugError, code="invalid_name"):
    """A component's name breaks the naming rule."""


class InvalidSchema(HotplugError, code="invalid_schema"):
    """A JSON Schema, or the signature that it comes from, cannot be used."""


class MissingDependency(HotplugError, code="missing_dependency"):
    """A component needs one that is absent, or is being removed."""


class ListenerFailure(HotplugError, code="listener_failure"):
    """A listener raised."""


class EventQueueFull(HotplugError, code="event_queue_full"):
    """A listener fell too far behind."""


class TypeMismatch(HotplugError, code="component_type_mismatch"):
    """A component, or a value, is not of the type that its place needs."""


class RedactionFailure(HotplugError, code="redaction_failure"):
    """A redactor raised, so the payload was withheld."""


class RegistrationLocked(HotplugError, code="registration_locked"):
    """The registry is locked against changes."""


class InvalidManifest(HotplugError, code="invalid_manifest"):
    """A manifest or a change has mistakes; `problems` lists them."""


class ChangeRefused(HotplugError, code="change_refused"):
    """A replica could not build, start or reach a component."""


class DataLoss(HotplugError, code="data_loss"):
    """A change would leave stored data behind, or the stores have lost a run's steps."""


class ComponentInUse(HotplugError, code="component_in_use"):
    """Someone still holds the component."""


class Unsupported(HotplugError, code="unsupported"):
    """Nothing is registered, or enabled, that could do this."""


class InvalidRequest(HotplugError, code="invalid_request"):
    """An invoke or an API request is malformed."""


class NotFound(HotplugError, code="not_found"):
    """No such run, revision or artifact is kept."""

    @classmethod
    def deleted(cls, run_id: str) -> "NotFound":
        message = f"Run {run_id} was deleted."
        return cls(message, problems=[Problem(code="deleted", message=message)])

    @property
    def was_deleted(self) -> bool:
        return any(problem.code == "deleted" for problem in self.problems)


class Conflict(HotplugError, code="conflict"):
    """The request contradicts what has happened already."""


class ThreadBusy(HotplugError, code="thread_busy"):
    """Another turn is in progress on the thread."""


class Cancelled(HotplugError, code="cancelled"):
    """The run was cancelled."""


class Interrupted(HotplugError, code="interrupted"):
    """The run waits for an answer."""


class LimitExceeded(HotplugError, code="limit_exceeded"):
    """A size, count or budget went past its limit."""


class BudgetExceeded(LimitExceeded, code="budget_exceeded"):
    """A budget of the run's plan has no room for a call."""


class StoreFull(LimitExceeded):
    """A store has no room for a write."""


class TimedOut(HotplugError, code="timeout"):
    """Work took longer than it may."""


class ProviderError(HotplugError, code="provider_error"):
    """A model provider refused the request, and would refuse it again."""


class ProviderUnavailable(ProviderError, code="provider_unavailable"):
    """A model provider failed in a way that may pass."""

    retry_after: float | None = None


class ProviderDenied(ProviderError):
    """A model provider would refuse any request: the key, the credit, the address or the model's name is at fault."""


class ContextOverflow(ProviderError, code="context_overflow"):
    """The request does not fit the model's context."""


class Refused(ProviderError, code="refused"):
    """The model declined to answer, or its provider would not take what a message holds."""


class IncompleteAnswer(ProviderError, code="incomplete_answer"):
    """The model's answer was cut by its token limit or its content filter."""


class FilteredAnswer(IncompleteAnswer):
    """It was the content filter that cut the answer."""


class InvalidOutput(HotplugError, code="invalid_output"):
    """An output does not fit its schema, or is not JSON."""


class ToolError(HotplugError, code="tool_error"):
    """A tool raised."""


class UnknownTool(ToolError, code="unknown_tool"):
    """The model called a tool that it was not offered."""


class InvalidArguments(ToolError, code="invalid_arguments"):
    """A call's arguments do not fit the tool's schema."""


class Denied(ToolError, code="denied"):
    """A person refused the call."""


class OutcomeUnknown(ToolError, code="outcome_unknown"):
    """A crash cut the call short, and the tool is not idempotent."""


class AgentError(HotplugError, code="agent_error"):
    """The code of an agent raised."""


class ExpressionError(HotplugError, code="expression_error"):
    """An expression in a graph could not be evaluated, or gave the wrong type."""


class ReplayDiverged(HotplugError, code="replay_diverged"):
    """Code asked for another step than the one that its run recorded."""


class Unrecorded(HotplugError, code="unrecorded"):
    """A backtest's run needs a result, an answer or a signal that the past run does not have."""


class EventRefused(HotplugError, code="event_refused"):
    """A publisher's target will never take this event, so it is noted and passed over."""


class Unavailable(HotplugError, code="unavailable"):
    """A server or a service did not answer, or is full. Trying again may help."""


class PermissionDenied(HotplugError, code="permission_denied"):
    """These credentials may not do that."""


class Fenced(HotplugError, code="fenced"):
    """A later attempt owns the run."""


CODE_PREFIX = "hotplug_code_"
"""Starts the name of each folder that a bundle is unpacked in."""


def path_in_code(filename: str) -> str:
    """The path of a file within its unpacked bundle. Empty for any other file."""
    return filename.partition(f"/{CODE_PREFIX}")[2].partition("/")[2]


def describe(error: BaseException) -> str:
    """What an exception says, with its type unless it is one of ours."""
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(describe(inner) for inner in error.exceptions)
    text = str(error).encode(errors="replace").decode()
    if isinstance(error, FileNotFoundError) and (path := path_in_code(str(error.filename))):
        text = f"{path!r} did not travel with the code. Add it to `code.include` in the manifest."
    return text if isinstance(error, HotplugError) else f"{type(error).__name__}: {text}".removesuffix(": ")


def refusal(problems: Sequence[Problem]) -> HotplugError:
    """One error for all the problems: of their own type if they share one."""
    codes = {problem.code for problem in problems}
    if len(codes) > 1:
        codes.discard(Unavailable.code)  # A replica that is on its way out says nothing about the change.
    code = codes.pop() if len(codes) == 1 else InvalidManifest.code
    return ErrorInfo(code=code, message="\n".join(map(str, problems)), problems=tuple(problems)).exception()


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or else the first few."""
    known = sorted(choices)
    if close := get_close_matches(word[:100], known[:2000], n=1):
        return f"Did you mean {close[0]!r}?"
    if not known:
        return "There are none."
    more = ", …" if len(known) > 25 else ""
    return f"Known: {', '.join(known[:25])}{more}."


CANCELLED = Cancelled("The run was cancelled.").info
"""What a run ends with when a caller cancels it."""
