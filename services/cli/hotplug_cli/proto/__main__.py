from pathlib import Path

import typer

from hotplug_cli.proto.files import write


def main(folder: Path) -> None:
    """Writes AsyncAPI, OpenAPI and the JSON Schemas into FOLDER."""
    write(folder)


typer.run(main)
