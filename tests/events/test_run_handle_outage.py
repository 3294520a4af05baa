"""A run's handle, when the fleet goes away between two of its requests."""

from hotplug.events.run import Run
from hotplug.local.registry import Registry
from hotplug.types.errors import Unavailable


class FlakySource:
    """The source of a run, whose first read of the log fails."""

    def __init__(self, source):
        self._source, self._has_failed = source, False

    def __getattr__(self, name):
        return getattr(self._source, name)

    async def read_events(self, run_id, after=None):
        if not self._has_failed:
            self._has_failed = True
            raise Unavailable("No runtime answered.")
        return await self._source.read_events(run_id, after)


async def test_events_are_not_skipped_when_the_record_can_be_read_and_the_log_cannot(monkeypatch):
    async def greet(input, ctx):
        return "Hello"

    monkeypatch.setattr("hotplug.events.run.SILENCE", 0.01)
    async with Registry() as registry:
        await registry.register("agent:greet", greet)
        ended = await registry.agent("greet").start("Hi")
        await ended.result()
        run = Run(FlakySource(ended._source), ended.run_id, check=lambda info: None)

        kinds = [event.kind async for event in run.events()]

    assert kinds[-1:] == ["run.completed"]
