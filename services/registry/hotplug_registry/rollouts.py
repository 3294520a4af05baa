"""The registry's part in a rollout: it takes the automatic steps."""

from functools import partial

from nats.aio.msg import Msg

from hotplug.nats import tallies
from hotplug.rollout.controller import RolloutController
from hotplug.service.service import Service
from hotplug_registry.coordinator import ChangeCoordinator
from hotplug_registry.head import Head


async def start_controlling_rollouts(service: Service, head: Head, coordinator: ChangeCoordinator) -> None:
    nats = service.nats
    controller = RolloutController(head.read, partial(tallies.total, nats), coordinator.change)

    async def hear_of_tallies(message: Msg) -> None:
        controller.tallies_changed.set()

    async def control() -> None:
        """Between rollouts it asks NATS nothing, since the registry's own checks keep `head.known` up to date."""
        while True:
            await controller.wait()
            if controller.tallies_changed.is_set() or head.known.running_rollout:
                await controller.run()

    await nats.driver.subscribe(nats.names.internal(tallies.TALLIED), cb=hear_of_tallies)
    service.supervise("control rollouts", control)
