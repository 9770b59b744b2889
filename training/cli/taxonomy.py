"""``sso-train taxonomy``."""

from dataclasses import replace
from pathlib import Path

import click

from broker.cli._options import FILE, config_option
from training.cli._progress import progress_bars
from training.cli._training import current_option, deliver, out_option, seed_option


@click.command()
@out_option
@click.option(
    "--spectra",
    "tables",
    multiple=True,
    type=FILE,
    help="Your classified spectra, in place of the public ones. May be repeated.",
)
@click.option("--with-public", is_flag=True, help="Add the public spectra to yours.")
@click.option("--preset", type=click.Choice(["survey", "published"]), default="survey", show_default=True)
@click.option("--folds", type=click.IntRange(2), help="Of the cross-validation; the preset's by default.")
@click.option("--rounds", type=click.IntRange(1), help="Steps of Adam; the preset's by default.")
@seed_option
@current_option
@config_option
def command(
    out: Path,
    tables: tuple[Path, ...],
    with_public: bool,
    preset: str,
    folds: int | None,
    rounds: int | None,
    seed: int,
    current: Path | None,
    config: Path | None,
) -> None:
    """Train the network that turns colours into Bus-DeMeo classes.

    Exits with an error when the new model is worse than the current one.
    """
    from broker.classification import TaxonomyClassifier
    from broker.settings import load_settings
    from training.colours.job import published_release, survey_release
    from training.colours.recipes import PRESETS
    from training.colours.spectra import PUBLIC_CREDIT, public_spectra, read_spectra, training_spectra

    rival = TaxonomyClassifier(load_settings(config, taxonomy_model=current))
    parts = [read_spectra(path) for path in tables]
    sources = [PUBLIC_CREDIT if path.suffix == ".npz" else f"`{path.name}`" for path in tables]
    if with_public or not tables:
        parts.append(public_spectra())
        sources.append(PUBLIC_CREDIT)
    spectra, source = training_spectra(parts), " and ".join(sources)
    click.echo(
        f"{len(spectra)} spectra; {sum(map(len, parts)) - len(spectra)} repeats or other classes left out"
    )
    recipe = PRESETS[preset]
    schedule = replace(recipe.schedule, rounds=rounds or recipe.schedule.rounds)
    recipe = replace(recipe, schedule=schedule, folds=folds or recipe.folds)
    out.mkdir(parents=True, exist_ok=True)
    with progress_bars() as progress:
        if preset == "published":
            release = published_release(spectra, source, recipe, seed, progress)
        else:
            release = survey_release(spectra, source, recipe, seed, rival, progress)
    deliver(release, out)
