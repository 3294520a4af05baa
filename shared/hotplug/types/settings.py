"""Every `HOTPLUG_*` environment variable."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, FilePath, NonNegativeFloat, PositiveInt, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from hotplug.types.errors import InvalidRequest
from hotplug.types.parsing import findings
from hotplug.types.policy import RuntimePolicy


class Environment(BaseSettings):
    """Settings from the variables that start with a subclass's `env_prefix`."""

    model_config = SettingsConfigDict(env_ignore_empty=True, use_attribute_docstrings=True, frozen=True)

    @classmethod
    def load(cls, **given: Any) -> Self:
        """The environment's settings, overridden by those given that are not None."""
        try:
            return cls(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            prefix = cls.model_config["env_prefix"]
            faults = (f"{prefix}{str(path[0]).upper()}: {text}" for path, text in findings(cls, error))
            raise InvalidRequest(" ".join(faults)) from None


class Settings(RuntimePolicy, Environment):
    """A process's settings. Each field of `RuntimePolicy` is one too."""

    model_config = SettingsConfigDict(env_prefix="HOTPLUG_")

    nats_url: Annotated[str, Field(repr=False)] = "nats://127.0.0.1:4222"
    """One or several, comma-separated."""
    nats_user: str | None = None
    nats_password_file: FilePath | None = None
    """Holds the password of `nats_user`."""
    nats_credentials: FilePath | None = None
    """A `.creds` file."""
    nats_tls_ca: FilePath | None = None
    """The authority that signed the server's certificate. Setting it, or a `tls://` URL, makes TLS a must."""
    nats_tls_cert: FilePath | None = None
    """For a server that asks its clients for certificates."""
    nats_tls_key: FilePath | None = None
    redis_url: Annotated[str, Field(repr=False)] = "redis://127.0.0.1:6379"
    """`redis://`, `redis+sentinel://` or `redis+cluster://`; with `rediss` for TLS."""
    postgres_url: Annotated[str | None, Field(repr=False)] = None
    """`postgresql://`. Where it is set, a new fleet keeps all its data there."""
    allow_unsafe_redis: bool = False
    """Accepts a Redis that may evict our keys, or that has neither an append-only file nor a replica."""
    namespace: Annotated[str, Field(pattern=r"^[a-z][a-z0-9_-]{0,63}$")] = "hotplug"
    """The first token of every subject, and the prefix of every stream and key."""
    queue: bool = True
    """Whether `event_publishers` exists."""
    health_port: int | None = None
    health_host: str = "127.0.0.1"
    slots: PositiveInt = 5000
    """How many runs one runtime works on at once."""
    max_old_workers: PositiveInt = 4
    """How many workers a replica keeps beside its live one, for runs of old code and runs that may kill their host."""
    worker_idle: Annotated[float, Field(ge=1)] = 30
    """Seconds without a run after which a worker that was started for old code exits."""
    ack_wait: Annotated[float, Field(ge=0.5)] = 4
    """Seconds of a replica's silence after which its runs are taken over."""
    grace: NonNegativeFloat = 25
    """Seconds that a stopping runtime gives its runs to reach the end of a step."""
    sweep_interval: Annotated[float, Field(gt=0)] = 30
    prepare_timeout: Annotated[float, Field(gt=0)] = 60
    """Seconds that a replica has to build or check one component."""
    max_queued: PositiveInt = 1_000_000
    """Invokes past this many are refused."""
    max_components: PositiveInt = 10_000
    max_bundle_bytes: PositiveInt = 32 * 2**20
    cache_dir: Path | None = None
    """Where code is unpacked and its packages are installed. Unset, a folder of this user's in the temporary folder."""
    stream_replicas: Annotated[int, Field(ge=1, le=5)] | None = None
    """The fewest copies of each JetStream stream. Unset, three where the cluster allows."""
    log_level: Annotated[str, Field(pattern=r"(?i)^(debug|info|warning|error)$")] = "info"
    log_format: Literal["json", "text"] | None = None
    """Unset, text at a terminal and JSON elsewhere."""

    @property
    def policy(self) -> RuntimePolicy:
        return RuntimePolicy(**{name: getattr(self, name) for name in RuntimePolicy.model_fields})
