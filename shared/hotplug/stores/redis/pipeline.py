"""Many commands in one round trip."""

import asyncio
from collections.abc import Sequence
from typing import Any, TypeAlias

from hiredis import pack_command
from redis import exceptions
from redis.asyncio import Connection, Redis
from redis.asyncio.cluster import RedisCluster

Command: TypeAlias = tuple[str | bytes | int, ...]


async def exchange(client: Redis | RedisCluster, commands: Sequence[Command]) -> list[Any]:
    """Each command's reply, or the error that Redis refused it with."""
    if isinstance(client, RedisCluster):
        pipeline = client.pipeline()
        for command in commands:
            pipeline.execute_command(*command)
        return await pipeline.execute(raise_on_error=False)
    connection = await client.connection_pool.get_connection()  # type: ignore[no-untyped-call]
    try:
        return await _on_one_server(connection, commands)
    except BaseException:
        await connection.disconnect(nowait=True)  # Replies may still be on their way.
        raise
    finally:
        await client.connection_pool.release(connection)


async def _on_one_server(connection: Connection, commands: Sequence[Command]) -> list[Any]:
    """redis-py's pipeline packs in Python and sets a timer for each reply, which takes over twice as long.

    The timeout is for silence. A long pipeline on a slow network would otherwise time out on every try.
    """
    seconds = connection.socket_timeout
    connection.socket_timeout = None
    now = asyncio.get_running_loop().time
    replies = []
    try:
        async with asyncio.timeout(seconds) as limit:
            renewed = now()
            await connection.send_packed_command(list(map(pack_command, commands)))  # type: ignore[arg-type]
            for _ in commands:
                if seconds and now() - renewed > seconds / 100:
                    renewed = now()
                    limit.reschedule(renewed + seconds)
                try:
                    replies.append(await connection.read_response())
                except exceptions.ResponseError as error:
                    replies.append(error)
    except RuntimeError as error:  # uvloop's answer to a write on a socket that has just closed.
        raise exceptions.ConnectionError(str(error)) from None
    except TimeoutError:
        raise exceptions.TimeoutError(f"no answer within {seconds:g} s") from None
    finally:
        connection.socket_timeout = seconds
    return replies
