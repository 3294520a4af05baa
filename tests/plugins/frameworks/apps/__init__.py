"""One small agent in each framework. None of them knows of Hotplug."""

from hotplug.plugins.python import ObjectTarget

APPS = {
    "pydantic_ai": ("pydantic_ai", "make"),
    "openai_agents": ("openai_agents", "make"),
    "langgraph": ("langgraph", "make"),
    "langchain": ("langgraph", "make_with_langchain"),
}


def hosting(app, **options):
    """A manifest whose agent `main` is one of the apps."""
    type, function = APPS[app]
    return {"agents": {"main": {"type": type, "target": f"{__name__}.{type}:{function}", **options}}}


def hosting_object(type, agent, **options):
    return {"agents": {"main": {"type": type, "target": ObjectTarget(agent), **options}}}
