"""The fleet's streams. Whichever service starts first creates them."""

from hotplug.data.base import Json
from hotplug.data.settings import Settings
from hotplug.transport.names import RUNTIMES
from hotplug.transport.wire import JetStreamError, Wire

WEEK = 7 * 24 * 3600


def nanoseconds(seconds: float) -> int:
    return round(seconds * 1e9)


def _streams(settings: Settings) -> dict[str, dict[str, Json]]:
    return {
        # With the default, `old`, a full queue would drop accepted work in silence.
        "invoke": {"retention": "workqueue", "discard": "new", "max_msgs": settings.max_queued},
        "input": {"max_age": nanoseconds(max(settings.retention, WEEK))},
        "transfer": {"max_age": nanoseconds(300)},
        "dead": {"max_age": nanoseconds(settings.retention), "max_msgs": 100_000},
        "revision": {"deny_delete": True, "deny_purge": True},
        "code": {"max_msgs_per_subject": 1},
        "replica": {"max_msgs_per_subject": 1, "max_age": nanoseconds(settings.ack_wait)},
        "outbox": {"retention": "interest"},
    }


async def provision(wire: Wire, *, update: bool) -> None:
    """Creates what is missing. With `update`, what exists gets this process's limits."""
    for name, limits in _streams(wire.settings).items():
        config = {"name": wire.names.stream(name), "subjects": [wire.names.subject(f"{name}.>")], **limits}
        await ensure_stream(wire, config, update=update)
    if update:
        # A cap on unacknowledged messages would let one busy thread starve the rest.
        await ensure_consumer(
            wire, "invoke", RUNTIMES, ack_wait=nanoseconds(wire.settings.ack_wait), max_ack_pending=-1
        )


async def ensure_stream(wire: Wire, config: dict[str, Json], *, update: bool) -> None:
    name = config["name"]
    try:
        found = (await wire.jetstream(f"STREAM.INFO.{name}"))["config"]
    except JetStreamError as error:
        if error.status != 404:
            raise
        await wire.jetstream(f"STREAM.CREATE.{name}", {"storage": "file", "num_replicas": _copies(wire), **config})
        return
    if update and any(found.get(key) != value for key, value in config.items()):
        await wire.jetstream(f"STREAM.UPDATE.{name}", found | {"duplicate_window": 0} | config)


def _copies(wire: Wire) -> int:
    return wire.settings.stream_replicas or 1


async def ensure_consumer(wire: Wire, stream: str, name: str, **config: Json) -> None:
    stream = wire.names.stream(stream)
    config = {"durable_name": name, "ack_policy": "explicit", "deliver_policy": "all", "max_waiting": 4096, **config}
    await wire.jetstream(f"CONSUMER.DURABLE.CREATE.{stream}.{name}", {"stream_name": stream, "config": config})
