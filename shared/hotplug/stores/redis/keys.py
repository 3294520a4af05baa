"""Every Redis key. The keys that one script touches share a hash tag, so all of this works on Redis Cluster."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from urllib.parse import quote, unquote
from zlib import crc32

FORMAT = "v1"
SHARDS = 16
"""Run records are spread over this many hash tags. Each has its own lists, which change together with its records."""


@lru_cache(maxsize=256)
def _text(value: str) -> str:
    """Users' text cannot close a hash tag or reach another key."""
    return quote(value, safe="")


@dataclass(frozen=True)
class Keys:
    """The names of one namespace's keys, or of one store's if that has a prefix of its own."""

    prefix: str

    def _key(self, rest: str) -> str:
        return f"{self.prefix}:{FORMAT}:{rest}"

    def pattern(self, family: str) -> str:
        """Matches the keys of a family whose hash tag is users' text, such as `turns`."""
        return self._key(f"{family}:{{*}}")

    @staticmethod
    def tag_of(key: str) -> str:
        return unquote(key[key.index("{") + 1 : key.index("}")])

    def identity(self, kind: str) -> str:
        return self._key(f"identity:{{{kind}}}")

    @staticmethod
    def shard(run_id: str) -> int:
        return crc32(run_id.encode()) % SHARDS

    def run(self, run_id: str) -> str:
        return self._key(f"run:{{runs{self.shard(run_id)}}}:{run_id}")

    def run_list(self, shard: int, label: str) -> str:
        kind, _, value = label.partition(":")
        return self._key(f"runs:{{runs{shard}}}:{kind}:{_text(value)}")

    def run_index_progress(self) -> str:
        """How far the records of version 0.1 have been added to the lists that it did not keep."""
        return self._key("runs_indexed:{runs0}")

    def usage(self, shard: int, day: str) -> str:
        return self._key(f"usage:{{runs{shard}}}:{day}")

    def usage_days(self, shard: int) -> str:
        return self._key(f"usage_days:{{runs{shard}}}")

    def traffic_log(self, shard: int) -> str:
        return self._key(f"traffic_log:{{runs{shard}}}")

    def traffic(self, range: str, start: int, part: str) -> str:
        """A bucket's counts, or one of its rankings."""
        return self._key(f"traffic:{{traffic}}:{range}:{start}:{part}")

    def traffic_folded(self) -> str:
        """For each shard, the id of the last sample that is in the buckets."""
        return self._key("traffic_folded:{traffic}")

    def traffic_expiries(self) -> str:
        """The keys of the buckets, by when they expire."""
        return self._key("traffic_expiries:{traffic}")

    def balances(self, tenant: str) -> str:
        return self._key(f"balances:{{{_text(tenant)}}}")

    @cached_property
    def scheduler(self) -> tuple[str, ...]:
        """In the order in which `scheduler/lua/keys.lua` names them."""
        parts = ("jobs", "ready", "ready_since", "flows", "due", "turns", "leases", "workers", "state")
        gates = ("lines", "line_flows", "places", "paces")
        return tuple(self._key(f"scheduler:{{scheduler}}:{part}") for part in (*parts, *gates))

    @property
    def scheduler_state(self) -> str:
        return self._key("scheduler:{scheduler}:state")

    def steps(self, run_id: str) -> str:
        return self._key(f"steps:{{{run_id}}}")

    def events(self, run_id: str) -> tuple[str, str]:
        """The log, and a hash of its fence and its readers' cursors, if it has any."""
        return self._key(f"events:{{{run_id}}}"), self._key(f"log:{{{run_id}}}")

    def executions(self, run_id: str) -> str:
        return self._key(f"executions:{{{run_id}}}")

    def thread(self, thread_id: str) -> tuple[str, str]:
        """The turns, and a hash of each run's fence and place among them."""
        tag = _text(thread_id)
        return self._key(f"turns:{{{tag}}}"), self._key(f"thread:{{{tag}}}")

    def thread_entries(self) -> str:
        return self._key("thread_entries:{threads}")

    def thread_list(self, tenant: str, user: str) -> str:
        """The threads of that tenant and user. An empty name stands for any."""
        return self._key(f"thread_list:{{threads}}:{_text(tenant)}:{_text(user)}")

    def thread_index_progress(self) -> str:
        """Which threads of version 0.1 have been added to the lists, which it did not keep."""
        return self._key("threads_indexed:{threads}")

    def session_data(self, owner: str) -> str:
        return self._key(f"data:{{{_text(owner)}}}")

    def session_data_fences(self, owner: str) -> str:
        return self._key(f"data_fences:{{{_text(owner)}}}")

    def embedding_models(self) -> str:
        """A hash of each model's version, which changes with every write."""
        return self._key("embeddings:{embeddings}")

    def embeddings(self, model: str) -> tuple[str, str]:
        """Hashes by source: of digests, and of passages with their vectors."""
        return self._key(f"digests:{{embeddings}}:{_text(model)}"), self._key(f"vectors:{{embeddings}}:{_text(model)}")
