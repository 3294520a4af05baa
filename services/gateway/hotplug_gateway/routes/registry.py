"""Reading and changing the registry."""

from typing import Annotated

from fastapi import APIRouter, Request
from pydantic import Field, NonNegativeInt, PositiveInt

from hotplug.client.commands import canary_of
from hotplug.code.packing import MemoryDisk
from hotplug.manifest.export import Export
from hotplug.manifest.manifest import Manifest
from hotplug.nats import api
from hotplug.types.base import Json, StrictModel
from hotplug.types.requests import MAX_PAGE_SIZE, PageSize
from hotplug.types.revisions import Applied, Author, Change, Diff, Note
from hotplug.types.rollouts import Auto, Percent, RolloutReport, RolloutStep
from hotplug.types.specs import Descriptor
from hotplug_gateway.idempotency import claim
from hotplug_gateway.routing import IdempotencyKey, TheGateway, body_of, needs

router = APIRouter(tags=["registry"], prefix="/registry")

_NAME = r"\.?[\w-][\w. -]*"
SourcePath = Annotated[str, Field(pattern=rf"^({_NAME}/)*{_NAME}$", max_length=256)]


class Signed(StrictModel):
    """Who makes a change, and why."""

    message: Note | None = None
    """Why the change is made. The history shows it."""
    author: Author = "gateway"


class _Overrides(Signed):
    """The options that applying and rolling back share."""

    dry_run: bool = False
    """Check the change on every replica, and stop before the commit."""
    abandon_data: bool = False
    force: bool = False
    """Pass replicas that refuse, as long as one runtime agrees."""


class SentManifest(StrictModel):
    """A manifest in a request, with the files that it names."""

    manifest: dict[str, Json] | SourcePath
    """Entries by section, or the path among `files` of a manifest in YAML or JSON."""
    files: dict[SourcePath, str] = {}
    """By path, the text of each file that a `target` names or imports, or that the `code` section names."""
    prune: bool = False
    """Remove whatever is not in the manifest."""

    def read(self) -> Manifest:
        disk = MemoryDisk(self.files)
        if isinstance(self.manifest, str):
            return Manifest.load(f"/{self.manifest}", disk=disk)
        return Manifest(self.manifest, "/", disk=disk)


class Apply(SentManifest, _Overrides):
    canary: Percent | None = None
    """Commit it as a candidate, for this percentage of new runs."""
    auto: bool | Auto = False
    """Widen that share step by step, and then promote the candidate."""


class Step(Signed):
    """A step of the rollout that is running."""

    candidate: PositiveInt | None = None
    """If it is given, the step is refused unless this is the rollout's candidate."""


class Promote(Step):
    percent: Percent | None = None
    """The share to widen to. Without one, the candidate becomes the live revision."""
    force: bool = False


class Rollback(_Overrides):
    revision: NonNegativeInt | None = None
    """By default, the one before the last change."""


@router.get("/components", **needs("read"))
async def list_components(
    gateway: TheGateway, kind: str | None = None, after: str | None = None, limit: PageSize = MAX_PAGE_SIZE
) -> api.Components:
    """Sorted by id."""
    return await gateway.ask(api.COMPONENTS, kind=kind, after=after, limit=limit)


@router.get("/components/{kind}/{name}", **needs("read"))
async def get_component(gateway: TheGateway, kind: str, name: str) -> Descriptor:
    """One component's description, schemas and dependencies."""
    return await gateway.client.component(f"{kind}:{name}")


@router.get("/history", **needs("read"))
async def history(gateway: TheGateway, before: PositiveInt | None = None, limit: PageSize = 20) -> api.Revisions:
    """Revisions with their differences, newest first. For the next page, pass the last number as `before`."""
    return api.Revisions(revisions=await gateway.client.history(before=before, limit=limit))


@router.post("/diff", **needs("read", SentManifest))
async def diff(gateway: TheGateway, request: Request) -> Diff:
    """What applying a manifest would change. It runs none of its code."""
    body = await body_of(request, SentManifest)
    return await gateway.client.diff(body.read(), prune=body.prune)


@router.get("/export", **needs("admin"))
async def export(gateway: TheGateway, revision: NonNegativeInt | None = None) -> Export:
    """A revision as a manifest, with its files. By default the live one."""
    return await gateway.client.export(revision)


@router.post("/apply", **needs("admin", Apply))
async def apply(gateway: TheGateway, request: Request, idempotency_key: IdempotencyKey = None) -> Applied:
    """Adds or replaces every entry of a manifest, on all replicas or on none."""
    body = await body_of(request, Apply)
    return await body.read().send(
        gateway.client.change,
        id=await claim(gateway.client.nats, idempotency_key, body, "apply", body.dry_run),
        canary=canary_of(body.canary, body.auto),
        **body.model_dump(exclude={"manifest", "files", "canary", "auto"}),
    )


@router.post("/rollback", **needs("admin", Rollback))
async def rollback(gateway: TheGateway, request: Request, idempotency_key: IdempotencyKey = None) -> Applied:
    """Commits the entries of an earlier revision as a new one."""
    body = await body_of(request, Rollback)
    change = Change(
        rollback=-1 if body.revision is None else body.revision,
        id=await claim(gateway.client.nats, idempotency_key, body, "rollback", body.dry_run),
        **body.model_dump(exclude={"revision"}),
    )
    return await gateway.client.change(change)


@router.get("/rollout", **needs("read"))
async def rollout(gateway: TheGateway) -> RolloutReport:
    """The latest rollout, with its two revisions side by side."""
    return await gateway.client.rollout()


@router.post("/promote", **needs("admin", Promote))
async def promote(gateway: TheGateway, request: Request) -> Applied:
    """Widens the candidate's share, or makes it the live revision."""
    body = await body_of(request, Promote)
    step = RolloutStep(action="promote", percent=body.percent, candidate=body.candidate)
    return await gateway.client.change(Change(step=step, **body.model_dump(exclude={"percent", "candidate"})))


@router.post("/abort", **needs("admin", Step))
async def abort(gateway: TheGateway, request: Request) -> Applied:
    """Withdraws the candidate."""
    body = await body_of(request, Step)
    step = RolloutStep(action="abort", candidate=body.candidate)
    return await gateway.client.change(Change(step=step, **body.model_dump(exclude={"candidate"})))
