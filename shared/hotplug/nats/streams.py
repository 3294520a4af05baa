"""The fleet's streams. Whichever service starts first creates them."""

import logging

from hotplug.nats.connection import JetStreamError, NatsConnection
from hotplug.nats.jetstream import stream_info
from hotplug.nats.names import RUNTIMES
from hotplug.types.base import Json
from hotplug.types.errors import Unavailable
from hotplug.types.settings import Settings

log = logging.getLogger(__name__)

WEEK = 7 * 24 * 3600
_TOO_FEW_SERVERS = (10005, 10023, 10074)
_MAX_BYTES_REQUIRED = 10113
STREAMS_PER_ACCOUNT = 16
"""A fleet makes about twelve, and its publishers may make more."""
DEFAULT_STREAM_BYTES = 2**30


def nanoseconds(seconds: float) -> int:
    return round(seconds * 1e9)


def _streams(settings: Settings) -> dict[str, dict[str, Json]]:
    return {
        # With the default, `old`, a full queue would drop accepted work in silence.
        "invoke": {"retention": "workqueue", "discard": "new", "max_msgs": settings.max_queued},
        "input": {"max_msgs_per_subject": 1, "max_age": nanoseconds(max(settings.retention, WEEK))},
        "transfer": {"max_age": nanoseconds(300)},
        "dead": {"max_age": nanoseconds(settings.retention), "max_msgs": 100_000},
        "revision": {"deny_delete": True, "deny_purge": True},
        "code": {"max_msgs_per_subject": 1},
        "replica": {"max_msgs_per_subject": 1, "max_age": nanoseconds(settings.ack_wait)},
        "tally": {"max_msgs_per_subject": 1, "max_msgs": 10_000},
        "outbox": {"retention": "interest"},
    }


async def provision(nats: NatsConnection, *, update: bool) -> None:
    """Creates what is missing. With `update`, what exists gets this process's limits."""
    for name, limits in _streams(nats.settings).items():
        await ensure_own_stream(nats, name, limits, update=update)
    if update:
        # Each runtime bounds what it has in hand, so the consumer needs no cap for all of them together.
        await ensure_consumer(
            nats, "invoke", RUNTIMES, ack_wait=nanoseconds(nats.settings.ack_wait), max_ack_pending=-1
        )


async def ensure_own_stream(nats: NatsConnection, name: str, limits: dict[str, Json], *, update: bool = False) -> None:
    """A stream of the fleet's, for the subjects that have `name` after the namespace."""
    config = {"name": nats.names.stream(name), "subjects": [nats.names.subject(f"{name}.>")], **limits}
    await ensure_stream(nats, config, update=update)


async def ensure_stream(nats: NatsConnection, config: dict[str, Json], *, update: bool) -> None:
    """Whether or not it may `update`, a stream with too few copies is given more."""
    name = config["name"]
    if (info := await stream_info(nats, name)) is None:
        await _create(nats, {"storage": "file", **config})
        return
    found = info["config"]
    if update and any(found.get(key) != value for key, value in config.items()):
        found = await _update(nats, found, config)
    copies = _copies(nats, config)
    if found["num_replicas"] < copies[0]:
        await _replicate(nats, "UPDATE", found, [count for count in copies if count >= found["num_replicas"]])


async def _create(nats: NatsConnection, config: dict[str, Json]) -> None:
    try:
        await _replicate(nats, "CREATE", config, _copies(nats, config))
    except JetStreamError as error:
        if error.number != _MAX_BYTES_REQUIRED:
            raise
        # A stream that is full must refuse more, unless it is meant to drop its oldest messages.
        discard = config.get("discard", "old") if config.get("max_msgs", 0) > 0 else "new"
        limited = config | {"max_bytes": await _stream_bytes(nats, _copies(nats, config)[0]), "discard": discard}
        await _replicate(nats, "CREATE", limited, _copies(nats, config))


async def _update(nats: NatsConnection, found: dict[str, Json], config: dict[str, Json]) -> Json:
    operation = f"STREAM.UPDATE.{config['name']}"
    wanted = found | {"duplicate_window": 0} | config
    try:
        return (await nats.jetstream(operation, wanted))["config"]
    except JetStreamError as error:
        if error.number != _MAX_BYTES_REQUIRED:
            raise
        size = {"max_bytes": found["max_bytes"], "discard": found["discard"]}
        return (await nats.jetstream(operation, wanted | size))["config"]


async def _stream_bytes(nats: NatsConnection, copies: int) -> int:
    """The size to give a stream, in an account that wants one stated. The server reserves it."""
    account = await nats.jetstream("INFO")
    tier: Json = (account.get("tiers") or {}).get(f"R{copies}", account)
    sizes = [DEFAULT_STREAM_BYTES]
    if (total := tier["limits"]["max_storage"]) > 0:
        sizes = [total // (STREAMS_PER_ACCOUNT * copies)]
    if (each := tier["limits"].get("storage_max_stream_bytes", -1)) > 0:
        sizes.append(each)
    return min(sizes)


def _copies(nats: NatsConnection, config: dict[str, Json]) -> list[int]:
    """The numbers of copies that will do, best first."""
    if stated := config.get("num_replicas") or nats.settings.stream_replicas:
        return [stated]
    return [3, 2, 1] if nats.driver.clustered else [1]


async def _replicate(nats: NatsConnection, verb: str, config: dict[str, Json], copies: list[int]) -> None:
    name = config["name"]
    for count in copies:
        try:
            await nats.jetstream(f"STREAM.{verb}.{name}", config | {"num_replicas": count})
        except JetStreamError as error:
            if error.number not in _TOO_FEW_SERVERS:
                raise
            if count == copies[-1]:
                raise Unavailable(
                    f"NATS cannot keep {count} copies of {name}. {error.message} "
                    "Add servers or storage, or lower HOTPLUG_STREAM_REPLICAS."
                ) from None
        else:
            if count < copies[0]:
                log.warning("NATS has room for only %d of %d copies of the stream %s.", count, copies[0], name)
            return


async def ensure_consumer(nats: NatsConnection, stream: str, name: str, **config: Json) -> None:
    stream = nats.names.stream(stream)
    config = {"durable_name": name, "ack_policy": "explicit", "deliver_policy": "all", "max_waiting": 4096, **config}
    await nats.jetstream(f"CONSUMER.DURABLE.CREATE.{stream}.{name}", {"stream_name": stream, "config": config})
