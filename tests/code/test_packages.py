"""Requirements are pinned once, and installed into an environment of their own."""

import asyncio
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

from hotplug.code import environments, own_packages
from hotplug.code.environments import python_for
from hotplug.code.pins import new_pins, resolve, with_pins
from hotplug.types.errors import ChangeRefused
from hotplug.types.revisions import PINS, REQUIREMENTS
from hotplug.types.settings import Settings
from tests.harness.index import PASSWORD, Index


@pytest.fixture
def index(tmp_path, monkeypatch):
    with Index(tmp_path / "wheels") as index:
        for name, value in index.env.items():
            monkeypatch.setenv(name, value)
        index.add("tiny", "1.0")
        yield index


@pytest.fixture
def settings(tmp_path):
    return Settings(cache_dir=tmp_path / "cache")


def fetching(pins):
    async def fetch(digest):
        return pins.as_bundle()

    return fetch


async def install(pins, settings):
    return await python_for({"tool:a": {PINS: pins.as_entry_value()}}, settings, fetching(pins))


async def output_of(python, code):
    return (await asyncio.to_thread(subprocess.check_output, [python, "-P", "-c", code], text=True)).strip()


async def test_without_requirements_the_running_interpreter_serves(settings):
    assert await python_for({"tool:a": {"type": "python"}}, settings, None) == Path(sys.executable)


async def test_a_pinned_package_wins_over_an_installed_one_and_sees_hotplugs_own(index, settings):
    index.add("psutil", "999.0", requires=["tiny", "pydantic>=2", "hotplug"])

    pins = await resolve(["psutil>900"], settings)
    python = await install(pins, settings)

    assert pins.versions == ["psutil==999.0", "tiny==1.0"]
    assert pins.text.count("--hash=sha256:") == 2
    assert PASSWORD not in pins.text
    code = "import psutil, tiny, pydantic, hotplug; print(psutil.VERSION, pydantic.VERSION)"
    assert await output_of(python, code) == f"999.0 {metadata.version('pydantic')}"

    index.requests.clear()
    assert await install(pins, settings) == python
    assert index.requests == []


async def test_a_worker_does_not_pass_its_own_packages_on_to_the_next(index, settings):
    index.add("other", "1.0")
    first = await install(await resolve(["tiny"], settings), settings)
    pins = await resolve(["other"], settings)
    code = f"""
import asyncio
from hotplug.code.environments import Pins, Settings, python_for
pins, settings = {pins!r}, Settings(cache_dir={str(settings.cache_dir)!r})
async def fetch(digest):
    return pins.as_bundle()
for entry in {{}}, {{"$pins": pins.as_entry_value()}}:
    print(asyncio.run(python_for({{"tool:a": entry}}, settings, fetch)))
"""

    without, second = (await output_of(first, code)).splitlines()

    assert without == sys.executable
    assert await output_of(second, "import importlib.util as u, other; print(u.find_spec('tiny'))") == "None"


async def test_pips_variables_can_name_a_folder_of_wheels(index, settings, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(index.folder))

    python = await install(await resolve(["tiny"], settings), settings)

    assert await output_of(python, "import tiny; print(tiny.VERSION)") == "1.0"
    assert index.requests == []


async def test_pins_stay_until_the_requirements_change_and_then_move_no_more_than_needed(index, settings):
    async def say(line):
        said.append(line)

    said = []
    first = await resolve(["tiny"], settings)
    index.add("tiny", "2.0")
    index.add("other", "1.0")

    def entries(*requirements):
        return with_pins({"tool:a": {REQUIREMENTS: requirements}}, first.as_entry_value())

    assert await new_pins(entries("tiny"), settings, fetching(first), say) is None
    second = await new_pins(entries("tiny", "other"), settings, fetching(first), say)

    assert second.versions == ["other==1.0", "tiny==1.0"]
    assert said == ["Resolving other, tiny", "Installing other==1.0, tiny==1.0 on each replica"]


@pytest.mark.parametrize(
    ("requirements", "cause"),
    [
        (["pydantic<2"], r"Hotplug's own dependencies: it runs on pydantic \d"),
        (["dated"], r"Hotplug's own dependencies: it runs on pydantic \d.*dated"),
        (["absent"], "lacks a package or a version.*absent"),
        (["tiny==9"], "lacks a package or a version.*tiny==9"),
        (["needy"], "lacks a package or a version.*absent"),
        (["unbuilt"], "no wheel.*unbuilt"),
        (["tiny==1.0", "tiny==2.0"], "share one environment.*tiny==2.0"),
    ],
)
async def test_requirements_that_cannot_be_met_say_why(index, settings, requirements, cause):
    index.add("dated", "1.0", requires=["pydantic<2"])
    index.add("needy", "1.0", requires=["absent", "pydantic>=2"])
    (index.folder / "unbuilt-1.0.tar.gz").write_bytes(b"source")

    with pytest.raises(ChangeRefused, match=cause):
        await resolve(requirements, settings)


@pytest.mark.parametrize("fault", ["down", "wrong password", "malformed"])
async def test_an_index_that_fails_is_named_without_its_password(index, settings, monkeypatch, fault):
    if fault == "down":
        index.__exit__()
    elif fault == "wrong password":
        monkeypatch.setenv("UV_DEFAULT_INDEX", index.url.replace(PASSWORD, f"{PASSWORD}2"))
    else:
        monkeypatch.setenv("UV_DEFAULT_INDEX", index.url.replace("/simple", "x/simple"))

    with pytest.raises(ChangeRefused, match=r"index cannot be reached.*127\.0\.0\.1") as caught:
        await resolve(["tiny"], settings)

    assert PASSWORD not in caught.value.message


async def test_a_wheel_that_changed_since_it_was_pinned_is_not_installed(index, settings):
    pins = await resolve(["tiny"], settings)
    index.add("tiny", "1.0", source="VERSION = 'changed'")

    with pytest.raises(ChangeRefused, match="not the one that was pinned"):
        await install(pins, settings)

    assert list(settings.cache_dir.glob("*/*")) == []


async def test_a_wheel_for_another_platform_is_refused_where_it_is_installed(index, settings):
    index.add("foreign", "1.0", tag="py3-none-win_amd64")

    with pytest.raises(ChangeRefused, match=r"no wheel for this platform.*foreign"):
        await install(await resolve(["foreign"], settings), settings)


async def test_pins_from_before_an_upgrade_of_hotplug_are_checked_again(index, settings, monkeypatch):
    index.add("fits", "1.0", requires=["pydantic>=2"])
    index.add("dated", "1.0", requires=["pydantic<2"])
    index.add("pydantic", "1.0")
    with monkeypatch.context() as before:
        before.setattr(own_packages, "versions", lambda: {"hotplug": "0"})
        dated = await resolve(["dated"], settings)
    fits = (await resolve(["fits"], settings))._replace(own_packages="hotplug==0\n")

    assert (await install(fits, settings)).exists()
    with pytest.raises(ChangeRefused, match=r"another version of Hotplug.*pydantic<2 is needed"):
        await install(dated, settings)


async def test_environments_that_no_process_runs_in_are_removed_but_for_the_last(index, settings, monkeypatch):
    monkeypatch.setattr(environments, "SPARE_ENVIRONMENTS", 1)
    monkeypatch.setattr(environments, "STARTING_SECONDS", 0)
    for version in ("2.0", "3.0"):
        index.add("tiny", version)

    held = await install(await resolve(["tiny==1.0"], settings), settings)
    with subprocess.Popen([held, "-c", "print(flush=True); input()"], stdin=-1, stdout=-1) as worker:
        worker.stdout.readline()
        idle = await install(await resolve(["tiny==2.0"], settings), settings)
        last = await install(pins := await resolve(["tiny==3.0"], settings), settings)
        assert [python.exists() for python in (held, idle, last)] == [True, False, True]
        worker.kill()

    await install(pins, settings)
    assert list(settings.cache_dir.glob("*/*")) == [last.parent.parent]


async def test_a_cache_that_cannot_be_written_names_its_setting(tmp_path):
    (tmp_path / "file").touch()

    with pytest.raises(ChangeRefused, match="HOTPLUG_CACHE_DIR"):
        await resolve(["tiny"], Settings(cache_dir=tmp_path / "file"))
