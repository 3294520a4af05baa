"""A real API server judges the manifests. It has no nodes, so no pod runs."""

import json
import os
import subprocess
from contextlib import ExitStack
from secrets import token_hex

import pytest
import yaml

from hotplug.types.settings import Settings
from hotplug_gateway.settings import GatewaySettings
from tests.cluster.topologies import tool
from tests.deploy.containers import ROOT
from tests.harness import Process, eventually, free_port

KUBERNETES = ROOT / "deploy/kubernetes"
SCALED_OBJECTS = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: scaledobjects.keda.sh}
spec:
  group: keda.sh
  scope: Namespaced
  names: {kind: ScaledObject, plural: scaledobjects}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
"""
"""Stands in for KEDA's definition, and checks no field."""


@pytest.fixture(scope="module")
async def kubectl(tmp_path_factory, secrets):
    folder, token, port = tmp_path_factory.mktemp("kubernetes"), token_hex(16), free_port()
    store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
    (folder / "config").touch()
    etcd = f"--listen-client-urls={store} --advertise-client-urls={store} --listen-peer-urls={peer}"
    server = (
        f"--etcd-servers={store} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port} "
        f"--endpoint-reconciler-type=none --tls-cert-file={secrets}/nats/tls.crt "
        f"--tls-private-key-file={secrets}/nats/tls.key --token-auth-file=tokens --authorization-mode=RBAC "
        f"--service-account-key-file={secrets}/redis/tls.crt "
        f"--service-account-signing-key-file={secrets}/redis/tls.key "
        "--service-account-issuer=test --service-cluster-ip-range=10.0.0.0/24 "
        "--disable-admission-plugins=ServiceAccount"
    )
    access = f"--kubeconfig=config --cache-dir=cache --server=https://127.0.0.1:{port} --token={token}"

    def kubectl(*arguments, stdin=None):
        command = [tool("kubectl"), *access.split(), f"--certificate-authority={secrets}/nats/ca.crt", *arguments]
        return subprocess.run(command, input=stdin, cwd=folder, capture_output=True, text=True, timeout=120)

    with ExitStack() as stack:
        for name, options in (("etcd", etcd), ("kube-apiserver", server)):
            stack.callback((last := Process([tool(name), *options.split()], folder / f"{name}.log", cwd=folder)).kill)
        await eventually(lambda: not last.alive or kubectl("get", "--raw=/readyz").returncode == 0, timeout=90)
        assert last.alive, last.log
        assert kubectl("apply", "-f", "-", stdin=SCALED_OBJECTS).returncode == 0
        assert kubectl("wait", "--for=condition=established", "crd/scaledobjects.keda.sh").returncode == 0
        assert kubectl("apply", "-f", KUBERNETES / "base/namespace.yaml").returncode == 0
        yield kubectl


@pytest.fixture(scope="module", params=["base", "servers", "servers with keda", "servers with postgres"])
def manifests(request, tmp_path_factory):
    overlay, _, component = request.param.partition(" with ")
    folder = tmp_path_factory.mktemp("kustomization")
    kustomization = {
        "resources": [os.path.relpath(KUBERNETES / overlay, folder)],
        "components": [os.path.relpath(KUBERNETES / component, folder)] if component else [],
    }
    (folder / "kustomization.yaml").write_text(yaml.dump(kustomization))
    return subprocess.check_output([tool("kustomize"), "build", folder], text=True)


def of_kind(manifests, *kinds):
    return [each for each in yaml.safe_load_all(manifests) if each["kind"] in kinds]


def pods(manifests):
    """As their controllers would make them."""
    for workload in of_kind(manifests, "Deployment", "StatefulSet"):
        pod = {"apiVersion": "v1", "kind": "Pod", **workload["spec"]["template"]}
        pod["metadata"] |= {"name": workload["metadata"]["name"], "namespace": "hotplug"}
        for claim in workload["spec"].get("volumeClaimTemplates", ()):
            name = claim["metadata"]["name"]
            pod["spec"]["volumes"].append({"name": name, "persistentVolumeClaim": {"claimName": name}})
        yield pod


def test_the_api_server_accepts_everything_without_a_warning(kubectl, manifests):
    applied = kubectl("apply", "--validate=strict", "--warnings-as-errors", "-f", "-", stdin=manifests)

    assert (applied.returncode, applied.stderr) == (0, "")


def test_every_pod_is_admitted_under_the_restricted_standard(kubectl, manifests):
    created = kubectl("create", "--dry-run=server", "-f", "-", stdin=yaml.dump_all(pods(manifests)))

    assert (created.returncode, created.stderr) == (0, "")


def test_the_namespace_would_refuse_a_pod_that_is_less_restricted(kubectl, manifests):
    pod = next(pods(manifests))
    del pod["spec"]["securityContext"]

    assert "violates PodSecurity" in kubectl("create", "--dry-run=server", "-f", "-", stdin=json.dumps(pod)).stderr


def test_exactly_one_autoscaler_owns_the_runtimes(manifests):
    assert len(of_kind(manifests, "HorizontalPodAutoscaler", "ScaledObject")) == 1


def test_every_variable_is_a_setting_and_every_secret_file_is_made(manifests, secrets):
    known = {f"HOTPLUG_{name.upper()}" for name in Settings.model_fields}
    known |= {f"HOTPLUG_GATEWAY_{name.upper()}" for name in GatewaySettings.model_fields}
    maps = {each["metadata"]["name"]: each["data"] for each in of_kind(manifests, "ConfigMap")}

    for workload in of_kind(manifests, "Deployment"):
        (container,) = (pod := workload["spec"]["template"]["spec"])["containers"]
        env = maps[container["envFrom"][0]["configMapRef"]["name"]]
        env = env | {each["name"]: each["value"] for each in container.get("env", ())}
        secret = next(each["secret"]["secretName"] for each in pod["volumes"] if each["name"] == "secrets")
        files = {value.removeprefix("/run/secrets/hotplug/") for value in env.values() if value.startswith("/run/")}
        assert set(env) <= known
        assert files <= {file.name for file in (secrets / secret).iterdir()}
        assert pod["terminationGracePeriodSeconds"] >= float(env["HOTPLUG_GRACE"]) + 20
