"""What applying a manifest would change. It runs none of the manifest's code, and stores nothing."""

from hotplug.code.bundles import Bundle, FetchBundle
from hotplug.registry.changes import ReadRevision, propose, starting_point
from hotplug.registry.edits import edits_of
from hotplug.registry.validation import Validator
from hotplug.types.base import StrictModel
from hotplug.types.revisions import CODE, Change, Diff, Entries, Revision


class DiffRequest(StrictModel):
    """Asks how a manifest's entries differ from the live revision's."""

    put: Entries
    """The entries to add or replace, by component id."""
    prune: bool = False
    """Also remove whatever is not in `put`."""
    bundles: dict[str, Bundle] = {}
    """The code that the entries name, by digest."""


async def diff(
    request: DiffRequest, head: Revision, validator: Validator, read: ReadRevision, fetch: FetchBundle
) -> Diff:
    """Against the live revision. A lock or a hold is no obstacle."""

    async def fetch_any(digest: str) -> Bundle:
        return request.bundles.get(digest) or await fetch(digest)

    change = Change(put=request.put, prune=request.prune, validate_only=True)
    base = Revision.model_construct(number=head.number, entries=head.entries, descriptors=head.descriptors)
    differences = propose(validator, base, change, await starting_point(base, change, read)).differences
    new_code = sorted(request.bundles.keys() - {entry.get(CODE) for entry in head.entries.values()})
    edits = await edits_of(differences, fetch_any, new_code)
    return Diff(revision=head.live_number, differences=differences, edits=edits)
