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
    """The NATS server, or several with commas between. `tls://` makes TLS a must. It may hold `user:password@`."""
    nats_user: str | None = None
    """The user to connect to NATS as."""
    nats_password_file: FilePath | None = None
    """A file that holds that user's password."""
    nats_credentials: FilePath | None = None
    """A `.creds` file, in place of a user and a password."""
    nats_tls_ca: FilePath | None = None
    """The authority that signed the server's certificate. Setting it, or a `tls://` URL, makes TLS a must."""
    nats_tls_cert: FilePath | None = None
    """A client certificate, for a server that asks for one."""
    nats_tls_key: FilePath | None = None
    """That certificate's private key."""
    redis_url: Annotated[str, Field(repr=False)] = "redis://127.0.0.1:6379"
    """The Redis for stores and publishers whose entry has no `url`, and for the scheduler unless the run store is in
    another Redis. It starts with `redis://`, `redis+sentinel://` or `redis+cluster://`, with `rediss` for TLS."""
    postgres_url: Annotated[str | None, Field(repr=False)] = None
    """The PostgreSQL for stores whose entry has no `url`. Where it is set, a new fleet keeps all its data there."""
    allow_unsafe_redis: bool = False
    """Accepts a Redis that may evict our keys, or that has neither an append-only file nor a replica."""
    namespace: Annotated[str, Field(pattern=r"^[a-z][a-z0-9_-]{0,63}$")] = "hotplug"
    """The first token of every subject, and the prefix of every stream and key."""
    queue: bool = True
    """Whether a manifest may have `event_publishers`."""
    health_port: int | None = None
    """The port for `/healthz`, `/readyz` and `/metrics`. Unset, they are not served."""
    health_host: str = "127.0.0.1"
    """The address on which that port listens."""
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
    """Seconds between repairs of the scheduler, and between sweeps for expired runs."""
    prepare_timeout: Annotated[float, Field(gt=0)] = 60
    """Seconds that a replica has to build or check one component. It has twice that for a whole change."""
    max_queued: PositiveInt = 1_000_000
    """How many runs may wait for a slot or their thread. As many invokes again wait in NATS, and more are refused."""
    max_components: PositiveInt = 10_000
    """How many components a fleet may have."""
    max_bundle_bytes: PositiveInt = 32 * 2**20
    """The size of one manifest's code and included files."""
    cache_dir: Path | None = None
    """Where code is unpacked and its packages are installed. Unset, `hotplug-<uid>` in the temporary folder."""
    stream_replicas: Annotated[int, Field(ge=1, le=5)] | None = None
    """The fewest copies of each JetStream stream. Unset, three on a cluster, or as many as it has room for."""
    log_level: Annotated[str, Field(pattern=r"(?i)^(debug|info|warning|error)$")] = "info"
    """`debug`, `info`, `warning` or `error`."""
    log_format: Literal["json", "text"] | None = None
    """Unset, text at a terminal and JSON elsewhere."""

    @property
    def policy(self) -> RuntimePolicy:
        return RuntimePolicy(**{name: getattr(self, name) for name in RuntimePolicy.model_fields})
