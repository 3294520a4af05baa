"""What can be checked of the image and of compose without a Docker engine."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cluster.topologies import tool
from tests.deploy.containers import ROOT
from tests.harness import Process, eventually, free_port


def test_compose_accepts_the_file_with_every_profile():
    checked = subprocess.run([tool("docker-compose"), "--profile=*", "config", "-q"], cwd=ROOT, capture_output=True)

    assert (checked.returncode, checked.stderr) == (0, b"")


async def test_prometheus_loads_the_alerts(tmp_path):
    (tmp_path / "prometheus.yml").write_text(f"rule_files: [{ROOT}/deploy/prometheus/alerts.yml]")

    server = Process(
        [tool("prometheus"), f"--web.listen-address=127.0.0.1:{free_port()}"], tmp_path / "log", cwd=tmp_path
    )
    try:
        await eventually(lambda: "Server is ready" in server.log or not server.alive)
        assert server.alive, server.log
    finally:
        server.kill()


@pytest.mark.timeout(900)
def test_the_install_steps_give_a_working_command_from_the_build_context_alone(tmp_path):
    context, prefix = tmp_path / "src", tmp_path / "opt"
    context.mkdir()
    for name in re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, context / name)
    dockerfile = (ROOT / "Dockerfile").read_text().replace("\\\n", "").replace("/opt/hotplug", str(prefix))
    env = os.environ | dict(re.findall(r"^ARG (\w+)=(.*)", dockerfile, re.MULTILINE))
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"

    for step in re.findall(r"^RUN (.*)", dockerfile, re.MULTILINE):
        subprocess.run(step, shell=True, cwd=context, env=env, check=True)
    shutil.rmtree(context)

    services = "import hotplug_registry.main, hotplug_runtime.main, hotplug_publisher.main, hotplug_gateway.main, nkeys"
    subprocess.run([prefix / "bin/python", "-I", "-c", services], check=True)
    subprocess.run([prefix / "bin/hotplug", "validate", ROOT / "deploy/example/hotplug.yaml"], check=True)
    assert list(prefix.glob("lib/*/site-packages/hotplug/stores/redis/lua/*.lua"))
    assert list(prefix.glob("lib/*/site-packages/hotplug_gateway/console/index.html"))
