from hotplug_cli.main import app

app(prog_name="hotplug")
