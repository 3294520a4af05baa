from pathlib import Path

import typer

from hotplug_cli.reference.pages import generated


def main(folder: Path) -> None:
    """Writes the reference pages into FOLDER."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in generated().items():
        (folder / name).write_text(text, encoding="utf-8")


typer.run(main)
