"""Every built-in type. Each module is imported only when an entry names one of its types."""

from hotplug.extensions.factories import Types
from hotplug.types.ids import KIND_OF


def _in(module: str, **specs: str) -> dict[str, str]:
    return {type: f"hotplug.{module}:{spec}" for type, spec in specs.items()}


_MEMORY = _in("stores.memory_spec", memory="MemorySpec")
_POSTGRES = _in("stores.postgres.spec", postgres="PostgresSpec")
_STORE = _MEMORY | _POSTGRES | _in("stores.redis.spec", redis="RedisSpec")

_TYPES = {
    "chat_providers": _in("plugins.providers.scripted", scripted="Scripted")
    | _in("plugins.providers.openai", openai="OpenAISpec")
    | _in("plugins.providers.anthropic", anthropic="AnthropicSpec")
    | _in("plugins.providers.pydantic_ai", pydantic_ai="PydanticAISpec"),
    "embedding_providers": _in("plugins.providers.embeddings", openai="OpenAIEmbeddingsSpec"),
    "tools": _in("plugins.python", python="PythonTool")
    | _in("plugins.tools.mcp", mcp="McpSpec")
    | _in("plugins.tools.http", http="HttpSpec")
    | _in("plugins.tools.nats", nats="NatsSpec")
    | _in("plugins.context.memory", remember="RememberSpec"),
    "context_adapters": _in("plugins.context.static", static="StaticSpec")
    | _in("plugins.context.rag", rag="RagSpec")
    | _in("plugins.context.memory", memory="MemoryAdapterSpec"),
    "session_stores": _STORE,
    "execution_stores": _STORE,
    "embedding_stores": _STORE,
    "artifact_stores": _MEMORY | _POSTGRES | _in("stores.jetstream", jetstream="JetStreamArtifactsSpec"),
    "run_stores": _STORE,
    "session_data_stores": _STORE,
    "runtime_event_stores": _STORE,
    "snapshot_stores": _STORE,
    "event_publishers": _in("plugins.publishers.jetstream", jetstream="JetStreamSpec")
    | _in("plugins.publishers.redis_stream", redis_stream="RedisStreamSpec")
    | _in("plugins.publishers.webhook", webhook="WebhookSpec")
    | _in("plugins.publishers.python", python="PythonPublisher"),
    "agents": _in("types.specs", agent="Agent")
    | _in("plugins.python", python="PythonAgent")
    | _in("plugins.frameworks.entries", pydantic_ai="PydanticAI", openai_agents="OpenAIAgents", langgraph="LangGraph"),
    "graphs": _in("graph.graph", graph="Graph") | _in("plugins.python", python="PythonAgent"),
    "listeners": _in("plugins.listeners.stdout", stdout="StdoutSpec")
    | _in("plugins.listeners.python", python="PythonListener"),
    "transformers": _in("plugins.transformers.timeline", tool_timeline="ToolTimelineSpec")
    | _in("plugins.transformers.agents", agent_tree="AgentTreeSpec")
    | _in("plugins.transformers.text", token_text="TokenTextSpec")
    | _in("plugins.transformers.graph", graph_diff="GraphDiffSpec")
    | _in("plugins.transformers.usage", usage="UsageSpec")
    | _in("plugins.transformers.python", python="PythonTransformer"),
    "redactors": _in("plugins.redactors.rules", rules="RulesSpec")
    | _in("plugins.redactors.python", python="PythonRedactor"),
    "evaluators": _in("types.evaluation", judge="Judge"),
    "aliases": _in("types.specs", alias="Alias"),
}

_PYTHON = _in("plugins.python", python="Python")
_WITHOUT_PYTHON = {
    "schedules": _in("types.schedules", schedule="Schedule"),
    "plans": _in("types.plans", plan="Plan"),
}
"""These are plain data, which every worker must be able to read, whichever code it has loaded."""

TYPES: Types = {section: _PYTHON | _TYPES.get(section, {}) for section in KIND_OF} | _WITHOUT_PYTHON
