"""Running the search on fields whose movers are known."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from broker.alerts import Alert
from broker.errors import InputError
from broker.exposures import FieldFiles, reference_reader
from broker.pipeline import Pipeline
from broker.settings import Settings
from training.evaluation.injection import Injector, prepared_for_injection
from training.evaluation.matching import Outcome, Truth, compare, match
from training.evaluation.scores import Range
from training.frames import searched_exposures
from training.simulation import Simulation, simulate
from training.simulation.geometry import vis_plane

PUBLISHED_MAGS, PUBLISHED_RATES = (20.0, 26.0), (0.1, 10.0)
PUBLISHED_MOVERS = 2000  # a focal plane
_AROUND_THE_LIMIT = (-4.0, 1.5)  # magnitudes injected, from one exposure's 5 sigma


def published_plans(plan: Simulation) -> Iterator[Simulation]:
    """The set-up of Nucita et al. (arXiv:2501.05023), at its density: a field for each magnitude."""
    share = vis_plane(plan).pixels / vis_plane(Simulation(ccds=6)).pixels
    mags = range(*map(int, PUBLISHED_MAGS))
    for number, mag in enumerate(mags):
        yield replace(
            plan,
            seed=plan.seed * len(mags) + number,
            movers=math.ceil(PUBLISHED_MOVERS * share),
            mags=(mag, mag + 1),
            rates=PUBLISHED_RATES,
        )


def simulated_trial(plan: Simulation, settings: Settings) -> list[Outcome]:
    """Simulate a field in a scratch folder, and search it tied to its own reference stars."""
    with tempfile.TemporaryDirectory(prefix="sso-evaluate-") as folder:
        field = simulate(plan, Path(folder))
        own = settings.model_copy(update={"reference": field.reference, **field.masters})
        return known_trial(FieldFiles(str(plan.id), field.frames), Truth.read(field.truth), own)


def known_trial(field: FieldFiles, truth: Truth, settings: Settings) -> list[Outcome]:
    return compare(Pipeline(settings).finish(field.id, field.frames).alerts, truth)


@dataclass(frozen=True, slots=True)
class InjectedTrial:
    outcomes: list[Outcome]
    alerts: list[Alert]


class InjectionTrials:
    """Injects into one field again and again. What is found without injecting counts for nothing."""

    def __init__(self, field: FieldFiles, settings: Settings, zero_point: float | None) -> None:
        exposures = searched_exposures(field.frames, settings)
        self.lacks_zero_point = any(
            each.zero_point is None for frame in exposures for each in frame.detectors
        )
        if exposures[0].observation.astrometry == "none":
            settings = settings.model_copy(update={"reference": None})
        exposures = [prepared_for_injection(exposure, zero_point) for exposure in exposures]
        self._id, self._pipeline = field.id, Pipeline(settings)
        before = self._pipeline.search(field.id, exposures)
        self._limit, self._already_there = before.quality.limiting_mag, _as_truth(before.alerts)
        self._injector = Injector(exposures, reference_reader(settings))
        self.usual_count = self._injector.usual_count()
        self.usual_rates = self._injector.usual_rates(settings.max_rate)

    def usual_mags(self) -> Range:
        if self._limit is None:
            raise InputError(f"field {self._id}: its depth is unknown; give --mag")
        return math.floor(self._limit + _AROUND_THE_LIMIT[0]), math.ceil(
            2 * (self._limit + _AROUND_THE_LIMIT[1])
        ) / 2

    def run(self, count: int, mags: Range, rates: Range, seed: int) -> InjectedTrial:
        exposures, truth = self._injector.inject(count, mags, rates, seed)
        alerts = self._pipeline.search(f"{self._id}-injected-{seed}", exposures).alerts
        old = set(match(alerts, self._already_there).values())
        return InjectedTrial(
            compare([alert for index, alert in enumerate(alerts) if index not in old], truth), alerts
        )


def _as_truth(alerts: Sequence[Alert]) -> Truth:
    columns = [
        (alert.ra, alert.dec, alert.mjd, alert.rate_ra, alert.rate_dec, alert.mag, len(alert.detections))
        for alert in alerts
    ]
    ra, dec, mjd, east, north, mag, exposures = np.array(columns, float).reshape(-1, 7).T
    return Truth(ra, dec, mjd, east + 1j * north, mag, exposures)
