"""What holds for every store."""

from uuid import UUID

from hotplug.extensions.stores import Store
from hotplug.types.runs import Lease

FIRST = Lease("r1", 1)
SECOND = Lease("r1", 2)
ODD_TEXT = "a {b} *.>:é\n/.."
"""As an id or a name, it must stay text."""


class StoreContract:
    """The tests that a store of any kind must pass."""

    async def test_its_identity_is_a_uuid_that_stays(self, store: Store) -> None:
        assert UUID(await store.identity()) == UUID(await store.identity())
