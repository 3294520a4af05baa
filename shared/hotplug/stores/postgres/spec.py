"""`type: postgres`."""

from importlib.util import find_spec
from typing import Annotated

from pydantic import Field

from hotplug.extensions.factories import BuildContext, Factory
from hotplug.types.errors import InvalidManifest, Unsupported
from hotplug.types.specs import PUBLIC

MAX_SCHEMA_NAME = 63
"""PostgreSQL cuts a longer name short, and two fleets could then share a schema."""


class PostgresSpec(Factory):
    """A store in PostgreSQL, in the schema that has the namespace's name."""

    url: Annotated[str | None, PUBLIC] = None
    """Unset, each replica's `HOTPLUG_POSTGRES_URL`."""
    password: str | None = None
    """A reference to the password, if the URL has none."""
    prefix: Annotated[str | None, Field(pattern=r"^[A-Za-z0-9_-]{1,61}$")] = None
    """Follows the namespace in the schema's name, to keep two stores of a kind apart in one database."""

    async def build(self, build_context: BuildContext) -> object:
        if find_spec("asyncpg") is None:
            raise Unsupported("A store in PostgreSQL needs an extra on every replica: pip install 'hotplug[postgres]'")
        # Imported late: the registry and the command line check entries without the extra.
        from hotplug.stores.postgres import database, embeddings, logs, runs, sessions

        settings = build_context.host.settings
        url = self.url or settings.postgres_url
        if url is None:
            raise InvalidManifest("Give the store a `url`, or set HOTPLUG_POSTGRES_URL on every replica.")
        schema = f"{settings.namespace}:{self.prefix}" if self.prefix else settings.namespace
        if len(schema) > MAX_SCHEMA_NAME:
            raise InvalidManifest(f"The schema {schema!r} has over {MAX_SCHEMA_NAME} characters. Shorten its name.")
        store = {
            "run_store": runs.PostgresRunStore,
            "snapshot_store": logs.PostgresSnapshotStore,
            "runtime_event_store": logs.PostgresEventStore,
            "execution_store": logs.PostgresExecutionStore,
            "session_store": sessions.PostgresSessionStore,
            "session_data_store": sessions.PostgresFileStore,
            "artifact_store": sessions.PostgresFileStore,
            "embedding_store": embeddings.PostgresEmbeddingStore,
        }[build_context.kind]
        shared = await build_context.start(database.DATABASES.using(url, self.password, schema))
        return store(shared, build_context.kind)
