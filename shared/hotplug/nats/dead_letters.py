"""The invokes that could not start. A letter's subject names its thread and its run, so that a delete finds it."""

import re
from collections.abc import AsyncIterator, Callable
from contextlib import suppress

from hotplug.events.redaction import masked
from hotplug.extensions.secrets import MASK, MASKER, is_secret_key
from hotplug.nats import jetstream, large_payloads
from hotplug.nats.api import DeadLetter
from hotplug.nats.connection import NatsConnection, Stored
from hotplug.types.base import encode
from hotplug.types.errors import InvalidRequest, LimitExceeded, NotFound
from hotplug.types.parsing import read_object
from hotplug.types.runs import thread_digest

LISTED_CHARACTERS = 2000
_NO_THREAD = "-"
_KEY = re.compile(r"""["']([\w.-]{1,64})["']\s*:""")


def masked_body(data: bytes) -> str:
    """An invoke's body as text, without its `context` and without secrets."""
    text = data.decode(errors="backslashreplace")
    try:
        body = read_object(data)
    except (InvalidRequest, LimitExceeded):
        return MASKER.mask(_up_to_first_secret(text))
    safe = masked(body | {"context": MASK} if body.get("context") else body)
    return MASKER.mask(text if safe == body else encode(safe).decode())


def _up_to_first_secret(text: str) -> str:
    """In text that is not JSON, nothing says where a value ends."""
    for key in _KEY.finditer(text):
        if key[1] == "context" or is_secret_key(key[1]):
            return f"{text[: key.end()]} {MASK}"
    return text


async def keep(nats: NatsConnection, letter: DeadLetter, thread: str | None, ticket: str) -> None:
    """`thread` is a thread's key. Of the letters with one `ticket`, the first is kept."""
    subject = _subject(nats, thread_digest(thread) if thread else _NO_THREAD, letter.run_id)
    await nats.store(subject, await large_payloads.pack(nats, "input", letter.encode()), {"Nats-Msg-Id": ticket})


async def newest(nats: NatsConnection, before: int | None, limit: int) -> list[DeadLetter]:
    state = await jetstream.stream_state(nats, "dead")
    last = min(state["last_seq"], before - 1) if before else state["last_seq"]
    letters: list[DeadLetter] = []
    for seq in range(last, max(state["first_seq"], 1) - 1, -1):
        if found := await nats.stored("dead", seq=seq):
            letter = await _read(nats, found)
            letters.append(letter.replace(seq=seq, body=letter.body[:LISTED_CHARACTERS]))
        if len(letters) == limit:
            break
    return letters


async def each(nats: NatsConnection) -> AsyncIterator[DeadLetter]:
    """Oldest first, with their whole bodies."""
    async for found in jetstream.messages(nats, "dead", nats.names.subject("dead.>")):
        with suppress(NotFound):
            yield (await _read(nats, found)).replace(seq=found.seq)


async def names_of_parts(nats: NatsConnection) -> set[str]:
    """Those of the invokes and the letters that are stored in parts."""
    references = []
    async for found in jetstream.messages(nats, "dead", nats.names.subject("dead.>")):
        references.append(large_payloads.Reference.within(found.data))
        with suppress(NotFound):
            references.append(large_payloads.Reference.within((await _read(nats, found)).body.encode()))
    return {reference.name for reference in references if reference}


async def delete(nats: NatsConnection, seq: int) -> None:
    if found := await nats.stored("dead", seq=seq):
        await _delete_one(nats, found)


async def delete_of_run(nats: NatsConnection, run_id: str) -> None:
    await _delete(nats, _subject(nats, "*", run_id), lambda letter: letter.run_id == run_id)


async def delete_of_thread(nats: NatsConnection, thread: str) -> None:
    def is_of_thread(letter: DeadLetter) -> bool:
        with suppress(InvalidRequest):
            return nats.names.read_invoke(letter.subject, None)[1] == thread
        return False

    await _delete(nats, _subject(nats, thread_digest(thread), "*"), is_of_thread)


async def _delete(nats: NatsConnection, subject: str, matches: Callable[[DeadLetter], bool]) -> None:
    """Deletes the letters on a subject. Version 0.1 put all on one, so of those it deletes each that `matches`."""
    async for found in jetstream.messages(nats, "dead", subject):
        await _delete_one(nats, found)
    async for found in jetstream.messages(nats, "dead", nats.names.subject("dead.letter")):
        with suppress(NotFound):
            if matches(await _read(nats, found)):
                await _delete_one(nats, found)


async def _delete_one(nats: NatsConnection, found: Stored) -> None:
    """The invoke, and the letter too, may have been stored in parts."""
    with suppress(NotFound):
        await large_payloads.discard(nats, "input", (await _read(nats, found)).body.encode())
    await jetstream.delete_message(nats, "dead", found.seq)
    await large_payloads.discard(nats, "input", found.data)


async def _read(nats: NatsConnection, found: Stored) -> DeadLetter:
    return DeadLetter.model_validate_json(await large_payloads.unpack(nats, "input", found.data))


def _subject(nats: NatsConnection, thread: str, run_id: str) -> str:
    return nats.names.subject(f"dead.letter.{thread}.{run_id}")
