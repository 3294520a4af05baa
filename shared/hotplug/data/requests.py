"""The bodies of API requests."""

from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveInt

from hotplug.data.base import Form, Json
from hotplug.data.ids import RunId, ThreadId
from hotplug.data.runs import Status

PageSize = Annotated[PositiveInt, Field(description="A page may hold fewer. Anything over 1,000 counts as 1,000.")]
LARGEST_PAGE = 1000


class Nothing(Form):
    pass


class OfRun(Form):
    run_id: RunId


class ReadEvents(OfRun):
    after: str | None = None
    """An event id."""
    limit: PageSize = LARGEST_PAGE


class Resume(OfRun):
    answers: Annotated[dict[str, Json], Field(min_length=1)]
    """By interrupt id."""


class ListRuns(Form):
    status: Status | None = None
    after: str | None = None
    limit: PageSize = 50


class OfRevision(Form):
    revision: NonNegativeInt


class OfThread(Form):
    thread_id: ThreadId


class ThreadRuns(OfThread):
    after: str | None = None
    limit: PageSize = 50


class ThreadMessages(OfThread):
    after: Annotated[NonNegativeInt, Field(le=2**31)] = 0
    """How many turns to pass over."""
    limit: PageSize = 100
    """In turns."""


class OfArtifact(OfRun):
    name: str


class OfName(Form):
    name: str


class OfComponent(Form):
    id: str


class ListComponents(Form):
    kind: str | None = None
    after: str | None = None
    """A component id."""
    limit: PageSize = LARGEST_PAGE


class History(Form):
    before: PositiveInt | None = None
    """A revision."""
    limit: PageSize = 20
