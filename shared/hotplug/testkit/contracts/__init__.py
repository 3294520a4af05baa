"""What a store must do, as pytest classes. Subclass one, and give it a `store` fixture that is empty:

    class TestMySessions(SessionStoreContract):
        @pytest.fixture
        def store(self): ...

They need pytest, and an async plug-in such as pytest-asyncio in auto mode.
"""

from hotplug.testkit.contracts.logs import EventStoreContract, ExecutionStoreContract, SnapshotStoreContract
from hotplug.testkit.contracts.owned import (
    ArtifactStoreContract,
    FencedDataStoreContract,
    SessionDataStoreContract,
    SessionStoreContract,
)
from hotplug.testkit.contracts.runs import RunStoreContract
from hotplug.testkit.contracts.vectors import EmbeddingStoreContract

__all__ = [
    "ArtifactStoreContract",
    "EmbeddingStoreContract",
    "EventStoreContract",
    "ExecutionStoreContract",
    "FencedDataStoreContract",
    "RunStoreContract",
    "SessionDataStoreContract",
    "SessionStoreContract",
    "SnapshotStoreContract",
]
