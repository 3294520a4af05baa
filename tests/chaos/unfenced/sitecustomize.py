"""On `PYTHONPATH`, takes the fence out of every process, to show that the checker notices."""

from hotplug.engine.attempt import Attempt
from hotplug.stores.redis import link

fenced = link.script


def unfenced(name, past_limit):
    source = fenced(name, past_limit).source.replace("latest > tonumber(attempt)", "false")
    return link.Script.of(source, past_limit=False)  # The source has the flag already, if it needs it.


link.script = unfenced
Attempt.lose = lambda self: None
