"""New code gets a new process, and bad code costs only that."""

import aiohttp
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from hotplug.errors import ChangeRefused
from tests.harness import Fleet, bad_code, eventually, free_port
from tests.harness.bad_code import only_worker
from tests.harness.fleet import is_gone
from tests.harness.workshop import Workshop

REGISTERS_A_METRIC = "import prometheus_client\nprometheus_client.Counter('calls', 'Calls')\n"


@pytest.fixture(scope="module")
async def shop(servers, tmp_path_factory):
    """Its ack wait is so long that no test would pass by waiting for a lease to end."""
    async with Fleet(servers, tmp_path_factory.mktemp("fleet"), runtimes=0, worker_idle=1, ack_wait=100) as fleet:
        await fleet.add("runtime", env={"HOTPLUG_HEALTH_PORT": str(free_port())})
        await bad_code.install(shop := Workshop(fleet), on_load=REGISTERS_A_METRIC)
        yield shop


async def get(shop, path):
    port = shop.fleet.runtimes[0].env["HOTPLUG_HEALTH_PORT"]
    async with aiohttp.request("GET", f"http://127.0.0.1:{port}{path}") as response:
        return response.status, await response.text()


async def metrics(shop):
    _, text = await get(shop, "/metrics")
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


async def test_a_change_that_touches_no_code_stays_within_the_worker(shop):
    before = await only_worker(shop.fleet)

    applied = await shop.client.register("chat_provider:other", {"type": "scripted", "replies": ["Hi"]})

    assert [(each.pid, each.revisions) for each in await shop.fleet.workers()] == [(before.pid, (applied.revision,))]


async def test_old_runs_drain_in_the_old_worker_and_a_paused_one_gets_a_worker_of_its_code(shop):
    fleet = shop.fleet
    old = await only_worker(fleet)
    held, paused = await shop.start("gate"), await shop.start("refund", "gate")
    await shop.at_gate(held)
    [interrupt] = (await paused.wait()).interrupts

    applied = await bad_code.install(shop, "v2", on_load=REGISTERS_A_METRIC)

    assert await (await shop.start("quick")).result() == "v2"
    live, draining = await fleet.workers()
    assert (live.role, live.revisions) == ("live", (applied.revision,))
    assert (draining.role, draining.pid, draining.runs) == ("draining", old.pid, 1)
    samples = await metrics(shop)
    for name in ("hotplug_runs_total", "hotplug_worker_memory_bytes"):
        assert {each.labels["worker"] for each in samples if each.name == name} == {live.id, old.id}
    assert [each.value for each in samples if each.name == "hotplug_ready"] == [1]
    shop.open(held)
    assert await held.result() == "v1"
    await only_worker(fleet)

    await paused.resume({interrupt.id: True})
    await shop.at_gate(paused)

    async def shown():
        return [each for each in await fleet.workers() if each.role == "on_demand" and each.runs]

    [on_demand] = await eventually(shown)
    assert on_demand.revisions == old.revisions
    assert "tool:gate" in next(each for each in (await shop.client.status()).replicas if each.workers).draining
    assert on_demand.id in (await fleet.cli("status")).stdout
    shop.open(paused)
    assert await paused.result() == "v1 v1"
    assert (await only_worker(fleet)).id == live.id


async def test_a_crash_at_import_is_refused_with_the_signal_and_the_output_and_disturbs_no_run(shop):
    await shop.at_gate(run := await shop.start("gate"))

    with pytest.raises(ChangeRefused, match=r"(?s)SIGSEGV.*Loading the driver.*tools\.py"):
        await bad_code.install(shop, on_load=bad_code.CRASHES, dry_run=True)

    shop.open(run)
    assert ((await run.wait()).status, (await run.info()).attempt) == ("completed", 1)


async def test_sys_exit_in_a_tools_task_is_a_tool_error(shop):
    run = await shop.start("leave")

    assert (await run.result()).startswith("Error (tool_error)")
    assert (await run.info()).attempt == 1


async def test_a_worker_with_many_stuck_threads_is_replaced(shop):
    before = await only_worker(shop.fleet)

    runs = [await shop.start(["hang"] * 8) for _ in range(5)]

    assert [(await run.result()).count("Error (timeout)") for run in runs] == [8] * 5
    await only_worker(shop.fleet, other_than=before)


async def test_a_killed_workers_run_goes_on_without_waiting_for_its_lease_to_end(shop):
    await shop.at_gate(run := await shop.start("safe_gate"))

    bad_code.kill_worker_of(shop, run)

    await shop.at_gate(run, times=2)
    assert (await get(shop, "/healthz"))[0] == 200
    shop.open(run)
    assert (await run.wait()).status == "completed"
    assert "was killed by SIGKILL" in shop.fleet.runtimes[0].log


async def test_the_supervisor_is_small_and_nothing_outlives_it(shop):
    [runtime] = shop.fleet.runtimes
    supervisor = psutil.Process(runtime.pid)
    assert supervisor.memory_info().rss < 40 * 2**20
    children = supervisor.children(recursive=True)

    runtime.kill()

    assert children
    await eventually(lambda: all(map(is_gone, children)))
