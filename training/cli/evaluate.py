"""``sso-train evaluate``."""

import math
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from broker.cli._options import FOLDER, config_option, search_options
from training.cli._progress import progress_bars
from training.cli._simulation import simulation_options
from training.simulation.plan import Simulation

if TYPE_CHECKING:
    from rich.progress import Progress

    from broker.exposures import FieldFiles
    from broker.settings import Settings
    from training.evaluation.matching import Outcome
    from training.evaluation.scores import Bins

_ONLY_SIMULATED = ("ccds", "pixels", "artefacts", "raw")
_MOVERS_PER_MEGAPIXEL = 30
_TRIALS = 3
_FEWEST_INJECTED = 150


@click.command()
@click.argument("frames", nargs=-1)
@click.option("--out", required=True, type=FOLDER, help="Folder for results.")
@click.option(
    "--trials",
    type=click.IntRange(1),
    help="Seeds to pool, from --seed on: 3, or enough to inject 150 movers.",
)
@click.option("--published", is_flag=True, help="The published set-up: six fields a trial, strict rate bins.")
@click.option(
    "--truth", type=click.Path(path_type=Path), help="Score FRAMES against this table; inject nothing."
)
@click.option(
    "--zero-point",
    type=click.FloatRange(10, 40),
    help="Magnitude of one count a second, for FRAMES whose headers have none.",
)
@simulation_options
@search_options
@click.option("--pixel-scale", type=float, metavar="ARCSEC", help="For FRAMES without a WCS.")
@config_option
def command(
    frames: tuple[str, ...],
    out: Path,
    trials: int | None,
    published: bool,
    truth: Path | None,
    zero_point: float | None,
    config: Path | None,
    **options: Any,
) -> None:
    """Measure completeness, purity and errors by magnitude and rate.

    Without FRAMES, on simulated fields. With FRAMES (files, folders or globs), on movers injected into them.
    """
    asked = {each.name: options.pop(each.name) for each in fields(Simulation) if each.name in options}
    asked = {name: value for name, value in asked.items() if value is not None}
    if frames and (published or any(asked.get(name) for name in _ONLY_SIMULATED)):
        raise click.UsageError("--published, --ccds, --pixels, --artefact and --raw do not go with FRAMES")
    if (published or truth) and asked.keys() & {"movers", "mags", "rates"}:
        raise click.UsageError("--movers, --mag and --rate do not go with --published or --truth")
    if not frames and (truth or zero_point):
        raise click.UsageError("--truth and --zero-point need FRAMES")

    from rich.console import Console

    from broker.compiled import announce_compilation
    from broker.settings import load_settings
    from training.evaluation.report import report

    settings, plan = load_settings(config, **options), Simulation(**asked)
    out.mkdir(parents=True, exist_ok=True)
    with progress_bars() as bars:
        announce_compilation(bars.console.print)
        if not frames:
            outcomes, bins = _simulated(plan, asked, trials or _TRIALS, published, settings, bars)
        elif truth:
            outcomes, bins = _known(_one_field(frames, settings), truth, settings, bars)
        else:
            outcomes, bins = _injected(
                _one_field(frames, settings), asked, trials, zero_point, out, settings, bars
            )
    report(outcomes, bins, out, Console(width=None if Console().is_terminal else 160))
    click.echo(f"Wrote tables and plots to {out}")


def _one_field(frames: tuple[str, ...], settings: "Settings") -> "FieldFiles":
    from broker.errors import InputError
    from broker.exposures import group_into_fields

    grouping = group_into_fields(frames, settings)
    for left in grouping.left_out:
        click.echo(f"Left out {left.path.name}: {left.reason}", err=True)
    if len(grouping.fields) > 1:
        raise InputError(f"these frames make {len(grouping.fields)} fields; give the frames of one")
    return grouping.fields[0]


def _simulated(
    plan: Simulation,
    asked: dict[str, Any],
    trials: int,
    published: bool,
    settings: "Settings",
    bars: "Progress",
) -> tuple[list["Outcome"], "Bins"]:
    from training.evaluation.scores import Bins
    from training.evaluation.trials import PUBLISHED_MAGS, PUBLISHED_RATES, published_plans, simulated_trial
    from training.simulation.geometry import vis_plane

    if "movers" not in asked:
        plan = replace(plan, movers=1 + round(_MOVERS_PER_MEGAPIXEL * vis_plane(plan).pixels / 1e6))
    plans = [replace(plan, seed=plan.seed + trial) for trial in range(trials)]
    bins = Bins.covering(plan.mags, plan.rates)
    if published:
        plans = [each for trial in plans for each in published_plans(trial)]
        bins = Bins.covering(PUBLISHED_MAGS, PUBLISHED_RATES, published=True)
    steps = bars.track(plans, description="Simulating and searching")
    return [outcome for each in steps for outcome in simulated_trial(each, settings)], bins


def _known(
    field: "FieldFiles", table: Path, settings: "Settings", bars: "Progress"
) -> tuple[list["Outcome"], "Bins"]:
    from training.evaluation.matching import Truth
    from training.evaluation.scores import Bins
    from training.evaluation.trials import known_trial

    truth = Truth.read(table)
    task = bars.add_task("Searching", total=None)
    outcomes = known_trial(field, truth, settings)
    bars.update(task, total=1, completed=1)
    return outcomes, Bins.around(truth)


def _injected(
    field: "FieldFiles",
    asked: dict[str, Any],
    trials: int | None,
    zero_point: float | None,
    out: Path,
    settings: "Settings",
    bars: "Progress",
) -> tuple[list["Outcome"], "Bins"]:
    from broker.alerts import write_results
    from training.evaluation.injection import INSTRUMENTAL_ZERO_POINT
    from training.evaluation.scores import Bins
    from training.evaluation.trials import InjectionTrials

    task = bars.add_task("Searching, as given and with movers", total=None)
    injection = InjectionTrials(field, settings, zero_point)
    if injection.lacks_zero_point and not zero_point:
        bars.console.print(
            f"The headers have no zero point, so one count a second is called magnitude "
            f"{INSTRUMENTAL_ZERO_POINT:g}; --zero-point gives the true one."
        )
    count = asked.get("movers", injection.usual_count)
    mags, rates = asked.get("mags") or injection.usual_mags(), asked.get("rates", injection.usual_rates)
    trials = trials or max(math.ceil(_FEWEST_INJECTED / max(count, 1)), _TRIALS)
    seeds = bars.track(range(asked["seed"], asked["seed"] + trials), task_id=task)
    results = [injection.run(count, mags, rates, seed) for seed in seeds]
    write_results([alert for result in results for alert in result.alerts], out / "injected")
    return [outcome for result in results for outcome in result.outcomes], Bins.covering(mags, rates)
