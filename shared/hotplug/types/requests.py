"""The bodies of API requests."""

from typing import Annotated, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from hotplug.types.base import Json, StrictModel
from hotplug.types.ids import OwnerName, RunId, SignalName, ThreadId
from hotplug.types.run_filter import RunFilter
from hotplug.types.runs import thread_key

PageSize = Annotated[PositiveInt, Field(description="A page may hold fewer. Anything over 1,000 counts as 1,000.")]
MAX_PAGE_SIZE = 1000


class EmptyRequest(StrictModel):
    pass


class RunRequest(StrictModel):
    """A request about one run."""

    run_id: RunId
    """The run's id."""


class ReadEvents(RunRequest):
    after: str | None = None
    """The id of the last event that you have."""
    limit: PageSize = MAX_PAGE_SIZE


class Resume(RunRequest):
    answers: Annotated[dict[str, Json], Field(min_length=1)]
    """Each answer, by its interrupt's id."""


class Retry(RunRequest):
    latest: bool = False
    """Go on with the live revision, in place of the run's own."""


class SignalBody(StrictModel):
    """A signal, without the run that it is for."""

    name: SignalName
    """The name that the run waits for."""
    value: Json = None
    """What the run is given."""
    key: Annotated[str, Field(min_length=1, max_length=1024)] | None = None
    """A second signal with the same name and key is dropped."""


class SendSignal(SignalBody, RunRequest):
    pass


MAX_SCORE_NAME = 64
END_USERS_SCORE = "user:"
"""How the name of an end user's score starts, which keeps it apart from the operator's."""


class ScoreBody(StrictModel):
    """A score, without the run that it is for."""

    name: Annotated[str, Field(min_length=1, max_length=MAX_SCORE_NAME)]
    """What is being scored, such as `helpful`."""
    value: Annotated[float, Field(ge=0, le=1, strict=True)]
    """From 0 (worst) to 1 (best)."""


class ScoreRun(ScoreBody, RunRequest):
    pass


class ListRuns(RunFilter):
    after: str | None = None
    """The `next` of the page before."""
    limit: PageSize = 50


class RevisionRequest(StrictModel):
    revision: NonNegativeInt
    """The revision's number."""


class ThreadRequest(StrictModel):
    """A request about one thread."""

    thread_id: ThreadId
    """The thread's id, which counts within its owner."""
    tenant: OwnerName | None = None
    """The tenant that owns the thread, if any."""
    user: OwnerName | None = None
    """The user who owns the thread, if any."""

    @property
    def thread_key(self) -> str:
        return thread_key(self.thread_id, self.tenant, self.user)


class ThreadRuns(ThreadRequest):
    after: str | None = None
    """The `next` of the page before."""
    limit: PageSize = 50


class ThreadMessages(ThreadRequest):
    after: Annotated[NonNegativeInt, Field(le=2**31)] = 0
    """How many turns to pass over."""
    limit: PageSize = 100
    """In turns."""


class RewindBody(StrictModel):
    before: RunId
    """The run id of the first turn to leave out."""


class ForkBody(RewindBody):
    new_thread_id: ThreadId
    """The id of the copy, which has the same owner."""


class Rewind(RewindBody, ThreadRequest):
    pass


class Fork(ForkBody, ThreadRequest):
    """Asks for a new thread that starts with a copy of the turns before that of the run `before`."""

    @property
    def new_thread_key(self) -> str:
        return thread_key(self.new_thread_id, self.tenant, self.user)


class Forget(StrictModel):
    """The owner whose data is to be erased."""

    tenant: OwnerName | None
    """It must be given. For a user who has no tenant, it is null."""
    user: OwnerName | None = None
    """Without it, the whole tenant is forgotten."""

    @model_validator(mode="after")
    def _names_an_owner(self) -> Self:
        if self.tenant is None and self.user is None:
            raise ValueError("Name a tenant, a user or both.")
        return self

    def covers(self, tenant: object, user: object) -> bool:
        """Whether that owner's data is to be erased."""
        return tenant == self.tenant and self.user in (None, user)


class ArtifactRequest(RunRequest):
    name: str
    """The artifact's name."""


class NameRequest(StrictModel):
    name: str
    """The name of an agent or a graph."""


class ComponentRequest(StrictModel):
    id: str
    """Such as `tool:search`."""


class ListComponents(StrictModel):
    kind: str | None = None
    """Only components of this kind, such as `tool`."""
    after: str | None = None
    """A component id."""
    limit: PageSize = MAX_PAGE_SIZE


class History(StrictModel):
    before: PositiveInt | None = None
    """Only those with a lower number than this."""
    limit: PageSize = 20


class ExportRevision(StrictModel):
    revision: NonNegativeInt | None = None
    """By default the live one."""
