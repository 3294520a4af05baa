"""The two kinds of caller: the operator's own services, and end users who have signed in."""

from dataclasses import dataclass

from starlette.requests import HTTPConnection

from hotplug.types.base import Json, StrictModel
from hotplug.types.ids import OwnerName, PlanName
from hotplug.types.runs import Owner
from hotplug_gateway.settings import Role

APPROVE_SCOPE = "hotplug:approve"


class Account(StrictModel):
    """Whom a caller acts for."""

    tenant: OwnerName | None = None
    user: OwnerName | None = None
    plan: PlanName | None = None

    @property
    def owner(self) -> Owner:
        return Owner(tenant=self.tenant, user=self.user)


NOBODY = Account()


@dataclass(frozen=True)
class Session:
    """What an end user's token says, besides who they are."""

    expires: float
    """In seconds since 1970."""
    may_approve: bool
    claims: dict[str, Json]


@dataclass(frozen=True)
class Caller:
    """Who sent a request. An operator's service has a role, and an end user a session in place of one."""

    role: Role | None = None
    has_token: bool = False
    account: Account = NOBODY
    """An end user's comes from their token. A service states one in headers, or none."""
    session: Session | None = None

    @property
    def is_end_user(self) -> bool:
        return self.session is not None

    @staticmethod
    def of(connection: HTTPConnection) -> "Caller":
        """The caller of a route that `needs` has let in."""
        caller: Caller = connection.state.caller
        return caller
