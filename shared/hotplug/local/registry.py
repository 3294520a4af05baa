"""The registry in one process: the fleet's validation, aliases and discovery, around an `AgentRuntime`."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import AbstractContextManager, asynccontextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from itertools import count
from typing import Any, Self, Unpack

from hotplug.backtest.isolation import entries_of_kinds
from hotplug.backtest.recording import for_export
from hotplug.backtest.runner import run_case, stored_case
from hotplug.client.backtests import BacktestCommands, OpenTrial
from hotplug.client.commands import Commands, signed
from hotplug.client.documents import DocumentCommands
from hotplug.code.bundles import Bundle
from hotplug.code.importer import Importer
from hotplug.events import system as system_events
from hotplug.events.pipeline import wants_debug
from hotplug.events.run import Run
from hotplug.events.subscription import Subscription, subscribe
from hotplug.extensions.facade import Extensions
from hotplug.extensions.factories import FactoryRegistry, Host
from hotplug.extensions.protocols import Tool
from hotplug.local.rollouts import LocalRollouts
from hotplug.local.runtime import AgentRuntime
from hotplug.manifest.export import Export, export
from hotplug.manifest.manifest import Manifest, entry_of
from hotplug.nats.documents import DeletedDocuments, DeleteDocuments, Upload, Uploaded
from hotplug.plugins.context.index import DocumentIndex
from hotplug.plugins.python import ObjectTarget
from hotplug.registry import discovery, rollouts
from hotplug.registry.builder import ComponentBuilder
from hotplug.registry.changes import Proposal, propose, revision_named, starting_point, with_rollback_target
from hotplug.registry.component_set import BuiltRevision, ComponentSet
from hotplug.registry.diff import DiffRequest, diff
from hotplug.registry.edits import edits_of, with_edits
from hotplug.registry.validation import Validator
from hotplug.support.paging import page_of
from hotplug.types.backtests import Case
from hotplug.types.base import Json, utc_now
from hotplug.types.errors import HotplugError, InvalidRequest
from hotplug.types.events import Event, EventFilter
from hotplug.types.ids import kind_of, new_run_id
from hotplug.types.policy import RuntimePolicy
from hotplug.types.requests import ListRuns
from hotplug.types.revisions import Applied, Change, Diff, HistoryEntry, Revision, RevisionInfo, changed
from hotplug.types.rollouts import RolloutReport
from hotplug.types.runs import InvokeOptions, RunPage
from hotplug.types.settings import Settings
from hotplug.types.specs import Descriptor, Spec


@dataclass(frozen=True)
class Handle:
    """A registered agent or graph."""

    runtime: AgentRuntime
    id: str

    async def invoke(self, input: Json, **options: Unpack[InvokeOptions]) -> Json:
        """Runs it to its end, and returns its output."""
        return await (await self.start(input, **options)).result()

    async def start(self, input: Json, **options: Unpack[InvokeOptions]) -> Run:
        return await self.runtime.invoke(self.id, input, **options)

    def stream(self, input: Json, **options: Unpack[InvokeOptions]) -> AsyncGenerator[Event, None]:
        return self.runtime.stream(self.id, input, **options)


class Registry(Commands, DocumentCommands, BacktestCommands):
    """Components that can be registered, swapped and run in this process, with no servers.

    Each `register_*` takes an object of your own, a spec such as `Agent(…)`, or a manifest entry as a dict.
    `options` are further keys of the entry, such as `idempotent=True`.
    """

    def __init__(
        self,
        policy: RuntimePolicy | None = None,
        *,
        queue: bool = False,
        factories: FactoryRegistry | None = None,
        now: Callable[[], datetime] = utc_now,
        new_id: Callable[[], str] = new_run_id,
    ) -> None:
        settings = Settings.load(queue=queue)
        self.extensions = Extensions(queue=queue)
        self.runtime = AgentRuntime(self.extensions, policy, now=now, new_id=new_id)
        self._system_events = system_events.SystemEvents(now)
        self._bundles: dict[str, Bundle] = {}
        self._proposed_bundles: Mapping[str, Bundle] = {}
        self._validator = Validator(factories or FactoryRegistry.installed(), settings, fleet=False)
        host = Host(settings, Importer(self._bundle, settings))
        builder = ComponentBuilder(self._validator, host, notify=self._instantiating)
        self._component_set = ComponentSet(builder, self.extensions)
        self._rollouts = LocalRollouts(self.runtime.host, self._component_set, self.change)
        self._head = Revision()
        self._listing = discovery.Listing(self._head)
        self._history: list[RevisionInfo] = []
        self._listeners = count(1)
        self._changing = asyncio.Lock()
        self._closed = False

    async def register_tool(self, tool: Any, name: str | None = None, **options: Json) -> Applied:
        name = name or (tool.descriptor.name if isinstance(tool, Tool) else getattr(tool, "__name__", ""))
        return await self.register(f"tool:{name}", tool, **options)

    async def register_model(self, name: str, provider: Any, **options: Json) -> Applied:
        return await self.register(f"chat_provider:{name}", provider, **options)

    async def register_agent(self, name: str, agent: Any, **options: Json) -> Applied:
        return await self.register(f"agent:{name}", agent, **options)

    async def register_graph(self, name: str, graph: Any, **options: Json) -> Applied:
        return await self.register(f"graph:{name}", graph, **options)

    async def register_listener(self, listener: Any, name: str | None = None, **options: Json) -> Applied:
        name = name or f"listener-{next(self._listeners)}"
        return await self.register(f"listener:{name}", listener, **options)

    def _entry(self, component: str, given: Any) -> Any:
        if isinstance(given, Mapping) or (isinstance(given, str) and kind_of(component) == "alias"):
            return given
        factories = self._validator.factories
        if isinstance(given, Spec) and factories.type_of(kind_of(component), type(given)):
            return entry_of(component, given, factories)
        return {"type": "python", "target": ObjectTarget(given)}

    async def change(self, change: Change, bundles: Mapping[str, Bundle] = {}) -> Applied:
        """Listeners are told once the change is over, so they may make changes of their own."""
        try:
            async with self._changing:
                self._proposed_bundles = bundles
                applied = await self._change(signed(change))
                head = self._head
        except HotplugError as error:
            if error.problems:
                await self._announce([self._system_events.refused(self._head.number, error.problems)])
            raise
        if applied.committed:
            await self.runtime.start_schedules()
            await self.runtime.apply_plans()
            await self._announce(self._system_events.committed(head))
        return applied

    async def _change(self, change: Change) -> Applied:
        if self._closed:
            raise InvalidRequest("The registry is closed. Make changes inside `async with Registry() as registry:`.")
        base = self._head
        rollouts.check_allowed(base, change)
        change = await with_rollback_target(base, change, self._revision)
        proposal = propose(self._validator, base, change, await starting_point(base, change, self._revision))
        if proposal.is_empty:
            return proposal.not_committed()
        proposal = replace(proposal, implicit_stores_in_use=self.runtime.implicit_stores_in_use)
        if change.canary and proposal.differences and not change.dry_run:
            revision, candidate = await self._build_candidate(proposal)
        else:
            revision = await self._component_set.adopt(proposal)
            candidate = None
        if not change.dry_run:
            self._head = revision
            self._bundles |= self._proposed_bundles
            self._history.append(revision.info())
            self._rollouts.follow(revision, candidate)
        applied = proposal.outcome(revision)
        return applied.replace(edits=await edits_of(applied.differences, self._bundle))

    async def _build_candidate(self, proposal: Proposal) -> tuple[Revision, BuiltRevision]:
        built = await self._component_set.build(proposal.entries, proposal.to_examine)
        try:
            return proposal.revision(built.descriptors), built
        except HotplugError:
            await self._component_set.close(built)
            raise

    async def rollout(self) -> RolloutReport:
        return await self._rollouts.report()

    async def _diff(self, request: DiffRequest) -> Diff:
        return await diff(request, self._head, self._validator, self._revision, self._bundle)

    async def export(self, revision: int | None = None) -> Export:
        return await export(await revision_named(revision, self._head, self._revision), {}, self._bundle)

    async def _revision(self, number: int) -> Revision:
        past = self._history[:number]
        entries = changed({}, (difference for each in past for difference in each.differences))
        return Revision.model_construct(**dict(past[-1] if past else RevisionInfo()), entries=entries)

    async def _bundle(self, digest: str) -> Bundle:
        return self._proposed_bundles.get(digest) or self._bundles[digest]

    async def _instantiating(self, kind: str, component: str) -> None:
        with self.extensions.pin() as pinned:
            if wants_debug(pinned):
                await self._announce([self._system_events.event(kind, component, pinned.revision, {}, "debug")])

    async def _announce(self, events: list[Event]) -> None:
        with self.extensions.pin() as pinned:
            await system_events.announce(pinned, events)

    def subscribe(self, filter: EventFilter | None = None, **options: Json) -> AbstractContextManager[Subscription]:
        """`with registry.subscribe(filter) as events`, and then `async for event in events`."""
        return subscribe(self.extensions, filter, **options)

    def agent(self, name: str) -> Handle:
        return Handle(self.runtime, self._found(f"agent:{name}"))

    def graph(self, name: str) -> Handle:
        return Handle(self.runtime, self._found(f"graph:{name}"))

    def _found(self, component: str) -> str:
        if not self.runtime.host.worker.sides.new_target(component):
            self.extensions.get(component)
        return component

    async def _upload_document(self, request: Upload) -> Uploaded:
        return await DocumentIndex(self.extensions).upload(request)

    async def _delete_documents(self, request: DeleteDocuments) -> DeletedDocuments:
        return await DocumentIndex(self.extensions).delete(request)

    async def case(self, run_id: str) -> Case:
        return for_export(await stored_case(self.runtime.worker, run_id))

    async def _list_runs(self, request: ListRuns) -> RunPage:
        return await self.runtime.runs(**dict(request))

    @asynccontextmanager
    async def _trial(self, manifest: Manifest, **change: Json) -> AsyncIterator[OpenTrial]:
        built = await manifest.send(self._build_trial, **change)
        try:
            with self._component_set.facade_for(built, 0, None, debug=False).pin() as trial:
                yield "local", partial(run_case, self.runtime.worker, trial)
        finally:
            await self._component_set.close(built)

    async def _build_trial(self, change: Change, bundles: Mapping[str, Bundle]) -> BuiltRevision:
        async with self._changing:
            self._proposed_bundles = bundles
            start = await starting_point(self._head, change, self._revision)
            proposal = propose(self._validator, self._head, change, start)
            entries = {} if change.validate_only else entries_of_kinds(proposal.entries)
            return await self._component_set.build(entries)

    async def components(self, kind: str | None = None) -> list[Descriptor]:
        listing = self._listing = self._listing.of(self._head)
        return listing.descriptors(listing.ids(kind))

    async def component(self, component: str) -> Descriptor:
        return discovery.find(self._head, component)

    async def history(self, *, before: int | None = None, limit: int = 20) -> list[HistoryEntry]:
        numbers, _ = page_of(range(1, len(self._history) + 1), before, limit, descending=True)
        return [await with_edits(self._history[number - 1], self._bundle) for number in numbers]

    async def aclose(self) -> None:
        self._closed = True
        await self._rollouts.aclose()
        await self.runtime.aclose()
        async with self._changing:
            await self._component_set.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()
