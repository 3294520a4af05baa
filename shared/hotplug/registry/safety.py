"""A swap loses no data: what a change would leave behind, judged from the descriptors before and after it."""

from collections.abc import Iterable, Iterator

from hotplug.registry.validation import resolve, store_in_use
from hotplug.types.errors import ChangeRefused, DataLoss, Problem
from hotplug.types.ids import STORE_KINDS, kind_of
from hotplug.types.revisions import PrepareResult, Revision

_LEFT_BEHIND = (
    "This change would leave the store's data behind. Point it at the same data, "
    "move the data with `hotplug migrate`, or pass --abandon-data."
)


def abandoned(before: Revision, after: Revision) -> Iterator[Problem]:
    """Stores whose data nothing would reach any more, or that the engine would stop using."""
    touched = {each.component for each in after.differences}
    if not any(kind_of(each) in (*STORE_KINDS, "alias") for each in touched):
        return
    for kind in STORE_KINDS:
        reached = _identities(after, kind)
        in_use = store_in_use(before.entries, kind)
        for store, identity in _identities(before, kind).items():
            successor = store_in_use(after.entries, kind) if store == in_use else store
            if successor in after.entries:
                is_kept = reached.get(successor) == identity
            else:
                is_kept = identity in reached.values()
            if not is_kept and (successor != store or store in touched):
                yield DataLoss.problem(_LEFT_BEHIND, store)


def stale(results: Iterable[PrepareResult]) -> Iterator[Problem]:
    """Stores that a replica has found to be an old copy of the data in use."""
    for store in sorted({store for result in results for store in result.stale}):
        yield DataLoss.problem(
            "This is an old copy of the store's data: it lacks what the fleet has stored since. "
            "Bring it up to date with `hotplug migrate`, or pass --abandon-data.",
            store,
        )


def displaced(before: Revision, after: Revision, implicit_kinds: Iterable[str]) -> Iterator[Problem]:
    """New stores that would take the place of an implicit one, in which runs of this process keep their data."""
    for kind in implicit_kinds:
        store = store_in_use(after.entries, kind)
        if store and not store_in_use(before.entries, kind):
            yield DataLoss.problem(
                "Runs have already used the implicit store in memory, and this one would leave their data behind. "
                "Register stores before the first run, or add it with `apply(…, abandon_data=True)`.",
                store,
            )


def mixed_default_stores(first: Revision) -> Iterator[Problem]:
    """Until a fleet's first change, each service takes the default stores from its own environment."""
    if first.number != 1:
        return
    for store, entry in first.entries.items():
        if kind_of(store) not in STORE_KINDS or store not in first.descriptors:
            continue
        if {entry.get("type"), first.descriptors[store].get("type")} == {"redis", "postgres"}:
            yield ChangeRefused.problem(
                "HOTPLUG_POSTGRES_URL is set for some services and not for others. "
                "Set it for the registry, the runtimes and the publishers alike.",
                store,
            )


def foreign_vectors(before: Revision, after: Revision, store: str, stored: set[str]) -> Iterator[Problem]:
    """Vectors mean nothing to another embedding model. `stored` are the models that have some in `store`."""
    old = _models(before)
    new = _models(after)
    swapped_in = {model for provider, model in new.items() if old.get(provider) in stored}
    newly_paired = _paired(after, store, new) - _paired(before, store, old)
    if foreign := (swapped_in | newly_paired) - stored:
        yield DataLoss.problem(
            f"Its vectors come from {', '.join(sorted(stored))}, and would be searched with {min(foreign)}. "
            "Keep the model, or pass --abandon-data and ingest again.",
            store,
        )


def _identities(revision: Revision, kind: str) -> dict[str, str]:
    prefix = f"{kind}:"
    return {
        component: facts["identity"]
        for component, facts in revision.descriptors.items()
        if component.startswith(prefix) and "identity" in facts
    }


def _models(revision: Revision) -> dict[str, str]:
    """By every id that means an embedding provider, aliases included."""
    models = _identities(revision, "embedding_provider")
    aliases = (facts for facts in revision.descriptors.values() if facts.get("target") in models)
    return models | {f"embedding_provider:{alias['name']}": models[alias["target"]] for alias in aliases}


def _paired(revision: Revision, store: str, models: dict[str, str]) -> set[str]:
    """A component that needs both a store and a provider pairs them."""
    needs = (facts.get("dependencies", ()) for facts in revision.descriptors.values())
    users = (each for each in needs if any(resolve(revision.entries, need) == store for need in each))
    return {models[need] for each in users for need in each if need in models}
