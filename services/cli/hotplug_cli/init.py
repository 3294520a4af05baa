"""`hotplug init`."""

from importlib.resources import files
from pathlib import Path

from hotplug.types.errors import Conflict, InvalidRequest
from hotplug_cli.output import Output


async def init(output: Output, folder: Path) -> None:
    starter = files("hotplug_cli").joinpath("starter")
    sources = sorted((each for each in starter.iterdir() if each.is_file()), key=str)
    if taken := [source.name for source in sources if (folder / source.name).exists()]:
        raise Conflict(f"{', '.join(taken)} would be overwritten. Name an empty folder: hotplug init FOLDER")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for source in sources:
            (folder / source.name).write_bytes(source.read_bytes())
    except OSError as error:
        raise InvalidRequest(f"Cannot write to {folder}: {error.strerror}. Name another folder.") from None
    names = [str(folder / source.name) for source in sources]
    there = "" if folder == Path() else f"cd {folder} && "
    steps = [
        f"\nStart a fleet:        {there}hotplug dev",
        'In another terminal:  hotplug invoke support "Where is order 42?"',
    ]
    output.result({"files": names}, lambda: [*(f"Wrote {name}" for name in names), *steps])
