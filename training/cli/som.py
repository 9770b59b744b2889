"""``sso-train som``."""

import itertools
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from broker.cli._options import config_option
from training.cli._progress import progress_bars
from training.cli._training import current_option, deliver, out_option, seed_option

if TYPE_CHECKING:
    from training.stamps.kohonen import Decay

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_COUNT = click.IntRange(1)


@click.command()
@out_option
@click.option("--alerts", multiple=True, type=_FILE, help="An alerts file, for its movers. May be repeated.")
@click.option("--marks", type=_FILE, help="CSV from the page; alerts marked false teach artefacts.")
@click.option(
    "--frames",
    multiple=True,
    metavar="PATH",
    help="A folder, quoted glob or file of frames, to cut stars and galaxies from. May be repeated.",
)
@click.option("--preset", type=click.Choice(["survey", "published"]), default="survey", show_default=True)
@click.option(
    "--decay", type=click.Choice(["exponential", "linear"]), default="exponential", show_default=True
)
@click.option(
    "--side", type=click.IntRange(2, 100), help="Neurons a side; this and the next default to the preset's."
)
@click.option("--epochs", type=_COUNT, help="Over which sigma and the learning rate decay.")
@click.option("--starts", type=_COUNT, help="Of which the best is kept.")
@click.option("--samples", type=click.IntRange(100), help="Simulated stamps to train on.")
@click.option("--sets", type=_COUNT, help="Of 2,000 fresh stamps, that label the neurons.")
@click.option("--test-size", type=click.IntRange(100), help="Fresh stamps in each test.")
@seed_option
@current_option
@config_option
def command(
    out: Path,
    alerts: tuple[Path, ...],
    marks: Path | None,
    frames: tuple[str, ...],
    preset: str,
    decay: "Decay",
    side: int | None,
    epochs: int | None,
    starts: int | None,
    samples: int | None,
    sets: int | None,
    test_size: int | None,
    seed: int,
    current: Path | None,
    config: Path | None,
) -> None:
    """Train the Kohonen map that classifies stamps, on simulated stamps and your own.

    Exits with an error when the new model is worse than the current one.
    """
    if marks and not alerts:
        raise click.UsageError("--marks needs the --alerts that were marked")

    import numpy as np

    from broker.alerts.marks import read_marks
    from broker.classification import StampClassifier
    from broker.settings import load_settings
    from training.stamps.job import stamp_release
    from training.stamps.own_stamps import alert_examples, frame_examples
    from training.stamps.recipes import PRESETS

    settings = load_settings(config, stamp_model=current)
    rival = StampClassifier(settings).model if preset == "survey" else None
    recipe = PRESETS[preset]
    usual = recipe.schedule
    recipe = replace(
        recipe,
        schedule=replace(
            usual,
            decay=decay,
            side=side or usual.side,
            epochs=epochs or usual.epochs,
            starts=starts or usual.starts,
        ),
        samples=samples or recipe.samples,
        sets=sets or recipe.sets,
        test_size=test_size or recipe.test_size,
    )
    own, source = None, "simulated VIS stamps"
    if alerts or frames:
        movers = alert_examples(alerts, read_marks(marks) if marks else {})
        own = itertools.chain(movers, frame_examples(frames, settings, np.random.default_rng(seed)))
        names = ", ".join(f"`{path.name}`" for path in (*alerts, *map(Path, frames)))
        source += f", with half as many drawn from {names}"
    out.mkdir(parents=True, exist_ok=True)
    with progress_bars() as progress:
        release = stamp_release(recipe, own, source, seed, rival, progress)
    deliver(release, out)
