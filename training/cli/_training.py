"""What the two training commands share."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from broker.cli._options import FILE, FOLDER

if TYPE_CHECKING:
    from training.release import Release

out_option = click.option(
    "--out",
    required=True,
    type=FOLDER,
    help="Folder for the model, its card and its plots. A worse model goes to its subfolder rejected.",
)
seed_option = click.option("--seed", type=click.IntRange(0), default=1, show_default=True)
current_option = click.option(
    "--current",
    type=FILE,
    help="The model to beat; by default the one that the settings name, or the shipped one.",
)


def deliver(release: "Release", out: Path) -> None:
    for each in release.comparisons:
        click.echo(f"On {each.test}: new {each.new:.1%}, current {each.current:.1%}")
    path = release.write(out)
    click.echo(f"Wrote {path}; its figures are in {path.with_suffix('.md')}")
