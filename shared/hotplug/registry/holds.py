"""What a change may do while a migration holds the fleet still, and what it does to that hold."""

from collections.abc import Sequence

from hotplug.types.errors import Conflict, InvalidRequest, Unsupported
from hotplug.types.revisions import Change, Difference, Migration, Revision, store_differences


def migration_after(base: Revision, change: Change) -> Migration | None:
    """The migration that holds the fleet once the change is made."""
    if change.hold:
        return change.hold
    if change.migration in ("finish", "abort") and base.migration and change.migration_id in (None, base.migration.id):
        return None
    return base.migration


def check(base: Revision, change: Change, differences: Sequence[Difference], *, in_fleet: bool) -> None:
    """Raises unless the change can be made now."""
    held = base.migration
    if (change.hold or change.migration) and not in_fleet:
        raise Unsupported("Only a fleet's data can be migrated.")
    if change.migration == "plan":
        if not change.dry_run:
            raise InvalidRequest("The plan of a migration must be a dry run.")
    elif change.migration == "finish":
        if held is None or held.id != change.migration_id or held.differences != store_differences(differences):
            raise Conflict("The data was not copied for this change. Run `hotplug migrate` again.")
    elif (held or change.hold) and differences:
        raise Conflict(
            "The fleet is held for a migration or a backup. Let that finish, run `hotplug migrate FILE` again, "
            "or give it up with `hotplug release`."
        )
