"""What the routes share: the way to the fleet, and the count of callers who wait on it."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import cached_property
from time import monotonic
from typing import Any, Unpack

import nats.errors
from starlette.requests import HTTPConnection

from hotplug.client.client import Client
from hotplug.events.run import Run
from hotplug.nats import api, jetstream, requester
from hotplug.nats.connection import Silence
from hotplug.service.service import Service
from hotplug.types.base import Json, utc_now
from hotplug.types.errors import InvalidRequest, LimitExceeded, NotFound, Unavailable
from hotplug.types.ids import check_component
from hotplug.types.parsing import read
from hotplug.types.runs import InvokeOptions, RunInfo, new_invoke
from hotplug.types.specs import Descriptor
from hotplug_gateway.access import Access
from hotplug_gateway.callers import Caller
from hotplug_gateway.catalog import PublicCatalog
from hotplug_gateway.ownership import check_retry, input_for, options_for, shown_run
from hotplug_gateway.problems import Overloaded
from hotplug_gateway.settings import PREFIX, GatewaySettings
from hotplug_gateway.waiting_cap import WaitingCap

RECHECK = 1
"""Seconds for which the registry's word on a component is kept."""
RECHECK_AFTER_SILENCE = 15


class Gateway:
    """One gateway process, as its routes see it: its settings, who may call, and its client of the fleet."""

    def __init__(self, service: Service, settings: GatewaySettings) -> None:
        self.service = service
        self.settings = settings
        self.access = Access(settings)
        self.connected: Client | None = None
        self.streams = 0
        self._open_requests: Counter[tuple[str | None, str | None]] = Counter()
        self._waiting_cap = WaitingCap(settings.max_waiting)
        self._described: dict[str, tuple[float, Descriptor | None]] = {}

    @staticmethod
    def of(connection: HTTPConnection) -> "Gateway":
        gateway: Gateway = connection.app.state.gateway
        return gateway

    @property
    def client(self) -> Client:
        if self.connected is None:
            raise Unavailable("The gateway has not reached NATS yet. Start NATS, or check HOTPLUG_NATS_URL.")
        return self.connected

    @cached_property
    def _public(self) -> PublicCatalog:
        return PublicCatalog(self.client.nats)

    @property
    def stopping(self) -> asyncio.Event:
        return self.service.stopping

    async def ask(self, endpoint: api.Endpoint[Any, api.A], patience: float = 5, **fields: Json) -> api.A:
        return await requester.call(self.client.nats, endpoint, read(endpoint.request, fields), 4, patience)

    async def flush(self) -> None:
        """One round trip to NATS, so that subscriptions which are being made are in force after it."""
        with suppress(nats.errors.Error):
            await self.client.nats.driver.flush(timeout=1)

    def check_room(self) -> None:
        if self.streams >= self.settings.max_streams:
            raise Overloaded(
                f"This gateway has {self.streams:,} streams open ({PREFIX}MAX_STREAMS). Wait, or add gateways."
            )

    @contextmanager
    def counted(self) -> Iterator[None]:
        self.streams += 1
        try:
            yield
        finally:
            self.streams -= 1

    @contextmanager
    def serving(self, caller: Caller) -> Iterator[None]:
        """Counts an end user's open requests, so that one user cannot take all the room."""
        user = caller.account.tenant, caller.account.user
        if self._open_requests[user] >= self.settings.max_requests_per_user:
            raise Overloaded(f"You have {self._open_requests[user]:,} requests open. Wait for one to end.")
        self._open_requests[user] += 1
        try:
            yield
        finally:
            self._open_requests[user] -= 1
            if not self._open_requests[user]:
                del self._open_requests[user]

    async def invoke(
        self,
        caller: Caller,
        component: str,
        input: Json,
        *,
        unused_id: bool = False,
        endings_only: bool = False,
        rewind_before: str | None = None,
        **options: Unpack[InvokeOptions],
    ) -> Run:
        """Starts a run for a caller who stays to watch. A protocol gives a whole conversation as a `Conversation`.

        With `rewind_before`, the run takes the place of that run's turn and the later ones. They are dropped only
        after all of the gateway's checks, so a request that it refuses leaves the thread as it was.
        """
        self.check_room()
        async with self._admitting(caller, component, input, options, rewind_before) as (input, options):
            return await self.client.invoke(component, input, unused_id=unused_id, endings_only=endings_only, **options)

    async def submit(
        self,
        caller: Caller,
        component: str,
        input: Json,
        *,
        rewind_before: str | None = None,
        **options: Unpack[InvokeOptions],
    ) -> RunInfo:
        """Like `invoke`, for a caller who does not stay."""
        async with self._admitting(caller, component, input, options, rewind_before) as (input, options):
            run = await self.client.submit(component, input, admit=True, **options)
        return await self.present_state(caller, run, component, options)

    @asynccontextmanager
    async def _admitting(
        self, caller: Caller, component: str, input: Json, options: InvokeOptions, rewind_before: str | None
    ) -> AsyncIterator[tuple[Json, InvokeOptions]]:
        """Goes around the sending of an invoke. It checks the invoke, and gives the input and the options to send."""
        await self.describe(caller, component)
        options = options_for(caller, options)
        async with self._waiting_cap.admitting(self.client, options.get("tenant"), options.get("user")):
            input = input_for(caller, input, options)
            if rewind_before:
                await self._rewind(rewind_before, input, options)
            with _backpressure():
                yield input, options

    async def _rewind(self, before: str, input: Json, options: InvokeOptions) -> None:
        """Drops the turns whose place an invoke is to take, unless that invoke would be refused."""
        invoke = new_invoke(input, options, self.client.settings)
        if invoke.thread_id is None:
            raise InvalidRequest("`rewind_before` needs a `thread_id`. Name the thread that has that turn.")
        queued = await jetstream.stream_state(self.client.nats, "invoke")
        if queued["messages"] >= self.client.settings.max_queued:
            raise Overloaded("The queue is full, so the thread was left as it is. Wait, or add runtimes.")
        await self.client.rewind_thread(invoke.thread_id, before, tenant=invoke.tenant, user=invoke.user)

    async def present_state(self, caller: Caller, run: Run, component: str, options: InvokeOptions) -> RunInfo:
        """While no runtime is up to keep a record, the stored invoke is described from here."""
        with suppress(NotFound, Unavailable):
            info = await self.ask(api.GET_RUN, 0, run_id=run.run_id)
            run.note(info)
            return shown_run(caller, info)
        return RunInfo(
            run_id=run.run_id,
            root_run_id=run.run_id,
            component=component,
            thread_id=options.get("thread_id"),
            tenant=options.get("tenant"),
            user=options.get("user"),
            created=utc_now(),
            updated=utc_now(),
        )

    async def retry(self, caller: Caller, run_id: str, *, latest: bool) -> RunInfo:
        """An end user's retry joins the queue as an invoke does, and so has the same cap."""
        check_retry(caller, latest=latest)
        user = caller.account.user if caller.is_end_user else None
        async with self._waiting_cap.admitting(self.client, caller.account.tenant, user):
            return shown_run(caller, await self.client.retry(run_id, latest=latest))

    async def components(self, caller: Caller, kind: str) -> list[Descriptor]:
        """The agents, or the graphs, that the caller may invoke."""
        catalog = self._public if caller.is_end_user else self.client
        return await catalog.components(kind)

    async def describe(self, caller: Caller, component: str) -> Descriptor | None:
        """Refuses a name that the caller cannot invoke. Runs need no registry, so without one this may be None."""
        if caller.is_end_user:
            return await self._public.describe(component)
        until, descriptor = self._described.get(component, (0, None))
        if monotonic() > until:
            request = api.COMPONENT.request(id=check_component(component))
            nats = self.client.nats
            keep = RECHECK
            try:
                descriptor = await requester.call(nats, api.COMPONENT, request, timeout=1, patience=0)
            except Silence:  # A frozen registry must not hold up every invoke.
                keep = RECHECK_AFTER_SILENCE
            except Unavailable:
                pass
            if len(self._described) > self.service.settings.max_components:
                self._described.clear()
            self._described[component] = monotonic() + keep, descriptor
        return descriptor


def run_headers(run_id: str) -> dict[str, str]:
    return {"location": f"/runs/{run_id}", "hotplug-run-id": run_id}


@contextmanager
def _backpressure() -> Iterator[None]:
    """A limit that JetStream ran into is the queue's, and no fault of the request."""
    try:
        yield
    except LimitExceeded as error:
        if isinstance(error.__context__, Unavailable):
            raise Overloaded(error.message) from None
        raise
