"""`ctx.submit`: one run starts another, which is no child of it and goes on by itself."""

from hashlib import blake2b

from hotplug.engine.scope import Scope
from hotplug.types.base import Json
from hotplug.types.errors import InvalidRequest
from hotplug.types.ids import kind_of
from hotplug.types.runs import CAUSED_BY, InvokeOptions, new_invoke


async def submit(scope: Scope, key: str, name: str, input: Json, options: InvokeOptions) -> str:
    """Returns the new run's id. That follows from `key`, so submitting again with the same key starts nothing."""
    tree = scope.tree
    record = tree.record
    inherited: InvokeOptions = {"tenant": record.tenant, "user": record.user, "plan": record.plan}
    for field, own in inherited.items():
        if options.get(field, own) != own:
            raise InvalidRequest(f"A submitted run has the owner and plan of its submitter. Leave `{field}` out.")
    invoke = new_invoke(input, {**options, **inherited}, tree.policy)

    component = name if ":" in name else tree.extensions.target(name) or f"agent:{name}"
    if kind_of(component) not in ("agent", "graph"):
        raise InvalidRequest(f"{name[:160]!r} cannot be submitted. Name an agent or a graph.")
    tree.extensions.get(component)  # Raises if there is no such thing.

    cause = blake2b(key.encode(), digest_size=12).hexdigest()
    run_id = invoke.run_id or f"r{cause}"
    await scope.confirm_ownership()
    stored = await scope.use_store(tree.start_run(run_id, component, invoke, cause))
    if invoke.run_id and stored.ticket != CAUSED_BY + cause:
        stored.check_same_run(component, invoke)
    return run_id
