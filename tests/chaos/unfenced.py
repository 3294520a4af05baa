"""`hotplug`, with the fence taken out, to show that the checker notices."""

from hotplug.engine.attempt import Attempt
from hotplug.stores.redis import link
from hotplug_cli.main import app

fenced = link.script


def unfenced(name):
    source = fenced(name).source.replace("latest > tonumber(attempt)", "false")
    return link.Script(source, link.sha1(source.encode()).hexdigest())


link.script = unfenced
Attempt.lose = lambda self: None
app()
