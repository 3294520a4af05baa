"""Clusters on loopback, from the configuration in deploy/: with TLS, passwords and ACLs."""

import asyncio
import os
import shutil
import subprocess
from contextlib import aclosing, asynccontextmanager, suppress
from secrets import token_hex

import httpx
from redis.asyncio import Redis
from redis.exceptions import RedisError

from tests.deploy.containers import ROOT, Container
from tests.harness import Process, eventually, free_port

TOOLS = ROOT / ".cache/tools"


def tool(name):
    search = os.pathsep.join([*map(str, TOOLS.glob("*/bin")), os.environ["PATH"]])
    found = shutil.which(name, path=search)
    assert found, f"{name} is not installed. Run deploy/tools.sh."
    return found


def make_secrets(folder):
    subprocess.run([ROOT / "deploy/secrets.sh", folder], check=True, capture_output=True)
    return folder


@asynccontextmanager
async def running(topology):
    try:
        await topology.start()
        yield topology
    finally:
        for process in topology.processes:
            process.kill()


class NatsCluster:
    def __init__(self, folder, secrets, size=3):
        """A cluster of two does not know of the third server, which can join it later."""
        self.processes, self._size = [], size
        routes = {f"nats-{index}.nats:6222": free_port() for index in range(3)}
        mounts = {"/etc/nats/conf": ROOT / "deploy/nats", "/etc/nats/secrets": secrets / "nats", "/data": None}
        self.nodes = {}
        for route, port in routes.items():
            name = route.partition(".")[0]
            own = {"0.0.0.0:6222": port, "0.0.0.0:4222": free_port(), "0.0.0.0:8222": free_port()}
            program = os.environ.get("HOTPLUG_TEST_NATS") or tool("nats-server")
            self.nodes[name] = Container(folder / name, mounts, routes | own, {"SERVER_NAME": name}, nats=program)
            if len(self.nodes) <= size < 3:
                conf = self.nodes[name].path("/etc/nats/conf/cluster.conf")
                conf.write_text(conf.read_text().replace(f', "nats://127.0.0.1:{routes["nats-2.nats:6222"]}"', ""))
        self._secrets = secrets

    def url(self, role="service"):
        password = (self._secrets / f"hotplug-{role}/nats-password").read_text().strip()
        return ",".join(node.local(f"tls://hotplug-{role}:{password}@0.0.0.0:4222") for node in self.nodes.values())

    async def start(self):
        await self.grow(self._size)

    async def grow(self, size):
        nodes = list(self.nodes.values())[:size]
        for node in nodes[len(self.processes) :]:
            self.processes.append(node.start("nats-server", "-c", "/etc/nats/conf/cluster.conf"))
        for node in nodes:
            await eventually(lambda node=node: self.monitor(node, "healthz"), "NATS to be healthy")

    async def monitor(self, node, page):
        with suppress(httpx.HTTPError):
            async with httpx.AsyncClient(trust_env=False) as http:
                return (await http.get(node.local(f"http://0.0.0.0:8222/{page}"))).raise_for_status().json()
        return await asyncio.sleep(0.2)

    async def leader(self, nats, stream):
        info = await nats.jetstream(f"STREAM.INFO.{nats.names.stream(stream)}")
        return self.nodes[info["cluster"]["leader"]].process


class OneRedis:
    scheme, path = "rediss", ""

    def __init__(self, folder, secrets, program="redis-server"):
        self.processes, self.nodes = [], {}
        self._folder, self._secrets, self._program = folder, secrets, program
        self._admin = token_hex(16)
        self._ca = secrets / "redis/ca.crt"

    @property
    def url(self):
        hosts = ",".join(f"127.0.0.1:{port}" for port in self.entrances)
        files = f"password_file={self._secrets}/hotplug-service/redis-password&ssl_ca_certs={self._ca}"
        return f"{self.scheme}://hotplug@{hosts}{self.path}?{files}"

    async def start(self):
        self.entrances = [await self.add()]

    async def add(self, *options):
        port = free_port()
        mounts = {
            "/etc/redis/conf": ROOT / "deploy/redis",
            "/etc/redis/secrets": self._secrets / "redis",
            "/data": None,
        }
        node = Container(self._folder / f"redis-{port}", mounts, {"0.0.0.0:6379": port})
        admin = ["--user", "admin", "on", f">{self._admin}", "~*", "&*", "+@all"]
        replication = ["--masteruser", "admin", "--masterauth", self._admin, "--repl-diskless-sync-delay", "0"]
        tls = ["--tls-replication", "yes", "--tls-ca-cert-file", str(self._ca)]
        self.nodes[port] = node.start(self._program, "/etc/redis/conf/redis.conf", *admin, *replication, *tls, *options)
        self.processes.append(self.nodes[port])
        await eventually(lambda: self.ask(port, "PING"), "Redis to answer")
        return port

    async def ask(self, port, *command):
        """None if it does not answer."""
        options = {"username": "admin", "password": self._admin, "ssl_ca_certs": self._ca, "decode_responses": True}
        async with aclosing(Redis.from_url(f"rediss://127.0.0.1:{port}", protocol=2, **options)) as redis:
            with suppress(RedisError):
                return await redis.execute_command(*command)
        return await asyncio.sleep(0.1)

    async def synced(self, port):
        return (await self.ask(port, "INFO", "replication") or {}).get("master_link_status") == "up"


class RedisSentinels(OneRedis):
    """A master, a replica and three sentinels."""

    scheme, path = "rediss+sentinel", "/main"

    async def start(self):
        self.master = await self.add()
        self.replica = await self.add("--replicaof", "127.0.0.1", str(self.master))
        await eventually(lambda: self.synced(self.replica))
        self.entrances = [self._add_sentinel() for _ in range(3)]

        async def acquainted(port):
            state = await self.ask(port, "INFO", "sentinel") or {}
            return state and (state["master0"]["slaves"], state["master0"]["sentinels"]) == (1, 3)

        for port in self.entrances:
            await eventually(lambda port=port: acquainted(port), "the sentinels to meet")

    async def cut_replication(self):
        """The replica has all that was written so far, and gets nothing more."""
        assert await self.ask(self.master, "SET", "mark", "set")
        await eventually(lambda: self.ask(self.replica, "GET", "mark"))
        assert await self.ask(self.replica, "CONFIG SET", "masterauth", "none")
        assert await self.ask(self.master, "CLIENT KILL", "TYPE", "replica")

    def _add_sentinel(self):
        port, secrets = free_port(), self._secrets / "redis"
        (file := self._folder / f"sentinel-{port}.conf").write_text(
            f"""
            bind 127.0.0.1
            port 0
            tls-port {port}
            tls-cert-file {secrets}/tls.crt
            tls-key-file {secrets}/tls.key
            tls-ca-cert-file {self._ca}
            tls-auth-clients no
            tls-replication yes
            user default off
            user admin on >{self._admin} ~* &* +@all
            user hotplug on >{(secrets / "hotplug-password").read_text().strip()} +@connection +sentinel|masters
            sentinel sentinel-user admin
            sentinel sentinel-pass {self._admin}
            sentinel monitor main 127.0.0.1 {self.master} 2
            sentinel auth-user main admin
            sentinel auth-pass main {self._admin}
            sentinel down-after-milliseconds main 2000
            sentinel failover-timeout main 5000
            """
        )
        self.processes.append(Process([self._program, file, "--sentinel"], file.with_suffix(".log"), cwd=self._folder))
        return port


class RedisShards(OneRedis):
    """A Redis Cluster of three masters, the first of which has a replica."""

    scheme = "rediss+cluster"

    async def start(self):
        options = ["--cluster-enabled", "yes", "--tls-cluster", "yes", "--cluster-node-timeout", "2000"]
        # The cluster's bus asks for a client certificate, and only the NATS certificate is one.
        peer = self._secrets / "nats"
        options += ["--tls-client-cert-file", f"{peer}/tls.crt", "--tls-client-key-file", f"{peer}/tls.key"]
        buses = [free_port() for _ in range(4)]
        self.entrances = [await self.add(*options, "--cluster-port", str(bus)) for bus in buses]
        *masters, self.replica = self.entrances
        self.master = masters[0]
        for port, slots in zip(masters, [(0, 5460), (5461, 10922), (10923, 16383)], strict=True):
            assert await self.ask(port, "CLUSTER ADDSLOTSRANGE", *slots)
        for port in self.entrances[1:]:
            assert await self.ask(port, "CLUSTER MEET", "127.0.0.1", self.master, buses[0])
        master_id = await self.ask(self.master, "CLUSTER MYID")
        await eventually(lambda: self.ask(self.replica, "CLUSTER REPLICATE", master_id))
        await eventually(lambda: self.synced(self.replica))
        for port in self.entrances:
            await eventually(lambda port=port: self._agrees(port), "the cluster to form")

    async def _agrees(self, port):
        replicas = [each for each in (await self.ask(port, "CLUSTER NODES")).values() if "slave" in each["flags"]]
        return replicas and (await self.ask(port, "CLUSTER INFO"))["cluster_state"] == "ok"
