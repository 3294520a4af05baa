"""`type: redis`."""

from typing import Annotated

from pydantic import Field

from hotplug.extensions.factories import BuildContext, Factory
from hotplug.stores.redis.base import RedisStore
from hotplug.stores.redis.embeddings import RedisEmbeddingStore
from hotplug.stores.redis.keys import Keys
from hotplug.stores.redis.link import shared_link
from hotplug.stores.redis.logs import RedisEventStore, RedisExecutionStore, RedisSnapshotStore
from hotplug.stores.redis.runs import RedisRunStore
from hotplug.stores.redis.sessions import RedisSessionDataStore, RedisSessionStore
from hotplug.types.specs import PUBLIC

STORES: dict[str, type[RedisStore]] = {
    "run_store": RedisRunStore,
    "snapshot_store": RedisSnapshotStore,
    "runtime_event_store": RedisEventStore,
    "execution_store": RedisExecutionStore,
    "session_store": RedisSessionStore,
    "session_data_store": RedisSessionDataStore,
    "embedding_store": RedisEmbeddingStore,
}


class RedisSpec(Factory):
    """A store in Redis."""

    url: Annotated[str | None, PUBLIC] = None
    """Unset, each replica's `HOTPLUG_REDIS_URL`."""
    password: str | None = None
    """A reference to the password, if the URL has none."""
    prefix: Annotated[str | None, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")] = None
    """Follows the namespace in every key, to keep two stores of a kind apart on one server."""

    async def build(self, build_context: BuildContext) -> object:
        settings = build_context.host.settings
        link = await build_context.start(shared_link(self.url or settings.redis_url, self.password))
        keys = Keys(f"{settings.namespace}:{self.prefix}" if self.prefix else settings.namespace)
        return STORES[build_context.kind](link, keys, build_context.kind, allow_unsafe=settings.allow_unsafe_redis)
