"""Traffic, rollouts, backtests, budgets and schedules in a browser."""

import asyncio
import re
from contextlib import suppress

import pytest
from playwright.async_api import expect

from hotplug.errors import Conflict, NotFound
from tests.console.shopfront import ADMIN_TOKEN
from tests.harness import eventually, metered


@pytest.fixture
async def admin(page, shop):
    """A page that is signed in as an admin. A rollout that the test leaves running is withdrawn."""
    await page.add_init_script(f"sessionStorage.setItem('hotplug.token', '{ADMIN_TOKEN}')")
    yield page
    with suppress(Conflict, NotFound):
        await shop.client.abort()


def forecaster(reply):
    provider = {"type": "scripted", "replies": [reply]}
    return {"chat_providers": {"weather": provider}, "agents": {"forecaster": {"model": "weather"}}}


async def start_rollout(shop, percent=10):
    await shop.fleet.apply(forecaster("Rain on Monday"))
    return (await shop.fleet.apply(forecaster("Sun on Monday"), canary=percent)).revision


async def ended(shop, name, input="Hi", **options):
    return await (await shop.client.invoke(name, input, **options)).wait()


async def confirm(page, name):
    await page.get_by_role("dialog").get_by_role("button", name=name).click()


async def test_traffic_and_budgets_show_a_tenants_runs_and_lead_to_them(page, shop):
    tenant = "<b>a&b #1"
    await metered.install(shop.fleet, thrifty={"budget": {"usd": 0.2005, "per": "month"}})
    runs = [await ended(shop, "metered", "t 0", tenant=tenant, plan="thrifty") for _ in range(3)]
    assert [run.status for run in runs] == ["completed", "completed", "failed"]

    await page.goto("/#/budgets")
    await expect(page.get_by_role("row").filter(has_text=tenant)).to_contain_text("99.8%$0.20$0.20 a month")
    await page.get_by_role("link", name=tenant).click()
    cells = page.get_by_role("row").filter(has_text="metered").get_by_role("cell")
    await expect(cells).to_contain_text(["metered", "3", "33.3%1", "200", "$0.20"])

    drawn = "document.querySelector('.chart canvas').toDataURL()"
    in_light = await page.evaluate(drawn)
    await page.emulate_media(color_scheme="dark")
    await eventually(lambda: page.evaluate(f"before => {drawn} !== before", in_light))

    today = page.get_by_role("region", name="Failures", exact=True).locator(".u-over")
    position = {"x": (await today.bounding_box())["width"] - 3, "y": 50}
    await today.hover(position=position)
    await expect(page.locator(".tooltip:visible")).to_contain_text("metered1")
    await today.click(position=position)
    await expect(page.locator("main tbody tr")).to_have_count(1)
    await expect(page.locator(f"main tbody a[href$='{runs[-1].run_id}']")).to_be_visible()

    await page.goto("/#/traffic?tenant=nobody")
    await expect(page.get_by_text("No runs in the last 24 hours")).to_be_visible()
    await shop.client.remove("plan:thrifty")


async def test_a_rollout_is_compared_widened_and_promoted(admin, shop):
    candidate = await start_rollout(shop)
    await admin.goto("/#/rollout")
    await expect(admin.locator("ins")).to_contain_text(["Sun on Monday"])

    await admin.get_by_role("button", name="Widen").click()
    await admin.get_by_label("Percentage of new runs").fill("100")
    await admin.get_by_role("dialog").get_by_role("button", name="Widen").dblclick()
    await expect(admin.get_by_role("cell", name="Widened to 100%")).to_have_count(1)
    await ended(shop, "forecaster")
    await expect(admin.get_by_role("region", name="Failed", exact=True)).to_contain_text("Candidate0%0 of 1")

    await admin.get_by_role("button", name="Promote").click()
    await confirm(admin, "Promote")
    await expect(admin.get_by_role("heading", level=1)).to_contain_text("promoted")
    assert (await shop.client.status()).revision == candidate


@pytest.mark.parametrize("step", ["Promote", "Abort"])
async def test_a_step_that_was_meant_for_an_earlier_candidate_is_refused(admin, shop, step):
    first = await start_rollout(shop)
    await admin.goto("/#/rollout")
    await admin.get_by_role("button", name=step).click()

    await shop.client.abort()
    second = (await shop.fleet.apply(forecaster("Snow"), canary=5)).revision
    await confirm(admin, step)

    await expect(admin.get_by_role("dialog").get_by_role("alert")).to_contain_text(f"revision {second}, not {first}")
    assert (await shop.client.rollout()).state == "running"


async def test_a_rollback_aborts_no_rollout_that_its_preview_did_not_name(admin, shop):
    earlier = (await shop.fleet.apply(forecaster("Fog"))).revision
    await shop.fleet.apply(forecaster("Frost"))
    await admin.goto("/#/history")
    roll_back = admin.get_by_role("region", name=f"Revision {earlier}", exact=True).get_by_role("button", name="Roll")
    dialog = admin.get_by_role("dialog")
    await roll_back.click()
    await expect(dialog).to_contain_text("1 component replaced.")

    candidate = (await shop.fleet.apply(forecaster("Snow"), canary=5)).revision
    await confirm(admin, "Roll back")
    await expect(dialog.get_by_role("alert")).to_contain_text("changed since this preview")
    assert (await shop.client.rollout()).state == "running"

    await confirm(admin, "Not now")
    candidates_card = admin.get_by_role("region", name=f"Revision {candidate}", exact=True)
    await expect(candidates_card.locator("header")).to_contain_text("See the rollout")
    await roll_back.click()
    await expect(dialog).to_contain_text(f"This also aborts the rollout of revision {candidate}.")


async def test_a_canary_that_withdrew_itself_says_why(admin, shop):
    live = forecaster("Rain")
    await shop.fleet.apply(live)
    for _ in range(20):
        await ended(shop, "forecaster")
    calls_for_ever = forecaster({"tool_calls": [{"name": "no_such_tool"}]})
    calls_for_ever["agents"]["forecaster"]["limits"] = {"max_model_calls": 1}
    await shop.fleet.apply(calls_for_ever, canary=100)

    async def is_withdrawn():
        await ended(shop, "forecaster")
        return (await shop.client.rollout()).state == "aborted"

    await eventually(is_withdrawn)
    await admin.goto("/#/rollout")
    reason = (await shop.client.rollout()).reason
    await expect(admin.locator(".notice")).to_have_text(f"The canary withdrew itself{reason}")
    await expect(admin.get_by_role("button", name="Promote")).to_have_count(0)


async def test_a_backtest_of_the_candidate_or_of_a_manifest_marks_what_differs(admin, shop):
    await shop.fleet.apply(forecaster("Rain on Monday"))
    run = await ended(shop, "forecaster")
    await start_rollout(shop)
    await admin.goto("/#/backtest")
    await admin.get_by_role("combobox", name="Agent").select_option("agent:forecaster")
    await admin.get_by_label("Latest runs").fill("1")
    marks = admin.get_by_role("article", name=run.run_id).locator("mark")

    await admin.get_by_role("button", name="Start").click()
    await expect(admin.get_by_role("dialog")).to_contain_text("1 run, with no cap on cost.")
    await confirm(admin, "Start")
    await expect(marks).to_have_text(["Rain", "Sun"])

    manifest = b"\xef\xbb\xbfchat_providers:\r\n  weather: {type: scripted, replies: [Rain on Friday]}\r\n"
    await admin.get_by_role("combobox", name="Test").select_option("A manifest")
    await admin.get_by_label("The manifest and its code").set_input_files(
        {"name": "next one.yaml", "mimeType": "text/plain", "buffer": manifest}
    )
    await admin.get_by_role("button", name="Start").click()
    await expect(admin.get_by_role("dialog").locator("ins")).to_contain_text(["Rain on Friday"])
    await confirm(admin, "Start")
    await expect(marks).to_have_text(["Monday", "Friday"])


async def test_a_backtest_that_ends_after_its_admin_has_signed_out_shows_no_report(admin, shop):
    await ended(shop, "echo")
    held = asyncio.Queue()
    await admin.route("**/backtests", lambda route: held.put_nowait(route))
    await admin.goto("/#/backtest")
    await admin.get_by_role("combobox", name="Test").select_option("The live revision")
    await admin.get_by_role("combobox", name="Agent").select_option("agent:echo")
    await admin.get_by_label("Latest runs").fill("1")
    await admin.get_by_role("button", name="Start").click()
    await confirm(admin, "Start")
    request = await asyncio.wait_for(held.get(), 60)

    await admin.get_by_role("button", name="Sign out").click()
    await expect(admin.get_by_role("button", name="Use a token")).to_contain_text("invoke")
    await request.continue_()

    await expect(admin.get_by_text("No report is open")).to_be_visible()


async def test_the_commands_report_opens_and_another_file_is_refused(page, shop, tmp_path):
    await shop.fleet.apply(forecaster("Rain on Monday"))
    await ended(shop, "forecaster", tenant="reporter")
    manifest, report = tmp_path / "next.yaml", tmp_path / "report.json"
    manifest.write_text("chat_providers: {weather: {type: scripted, replies: [Hail on Monday]}}")
    report.write_text((await shop.fleet.cli("backtest", manifest, "--tenant", "reporter", "--json")).stdout)
    await page.goto("/#/backtest")

    await page.get_by_label("Open a report").set_input_files(manifest)
    await expect(page.get_by_role("alert")).to_contain_text("next.yaml is not a whole report")

    await page.get_by_label("Open a report").set_input_files(report)
    await expect(page.locator("mark")).to_have_text(["Rain", "Hail"])
    await page.get_by_role("radio", name="Same").check()
    await expect(page.get_by_text("No run has this verdict")).to_be_visible()


async def test_a_schedule_leads_to_its_last_run(page, shop):
    await shop.fleet.apply({"schedules": {"pulse": {"every": "1s", "agent": "echo", "input": "beat"}}})
    try:
        await page.goto("/#/schedules")
        await page.get_by_role("link", name=re.compile(r"^pulse-\d")).click()
        await expect(page.get_by_text("You said: beat").first).to_be_visible()
    finally:
        await shop.client.remove("schedule:pulse")


@pytest.mark.usefixtures("interception")
async def test_fleet_shows_workers_gates_and_shortages(page, shop):
    limited = {"type": "scripted", "replies": ["Hi"], "rate_limit": {"requests": 6000}}
    await shop.fleet.apply({"chat_providers": {"limited": limited}})
    await page.goto("/#/fleet")
    await expect(page.get_by_role("row", name="limited open")).to_contain_text("6,000 requests a minute")
    worker = next(replica.workers[0] for replica in (await shop.client.status()).replicas if replica.workers)
    await expect(page.get_by_role("region", name="Workers")).to_contain_text(f"{worker.pid}live{worker.code[:8]}")

    async def with_trouble(route):
        """The real answer, with what only a full Redis, a provider's outage and a silent runtime would add to it."""
        status = await (await route.fetch()).json()
        trouble = {
            "shortages": ["Redis is 91% full."],
            "providers": {"limited": {"state": "shut", "waiting": 3}},
            "may_lack_replicas": True,
        }
        await route.fulfill(json=status | trouble)

    await page.route("**/status", with_trouble)
    await expect(page.get_by_role("alert")).to_have_text("Redis is 91% full.")
    await expect(page.get_by_role("row", name="limited shut").get_by_role("link", name="3 runs")).to_be_visible()
    await expect(page.get_by_text("A replica may be missing")).to_be_visible()
    await page.unroute_all(behavior="ignoreErrors")
