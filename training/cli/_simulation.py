"""The options that say what to simulate."""

import click

from broker.cli._options import together
from training.simulation.plan import ARTEFACT_SETS, ARTEFACTS

simulation_options = together(
    click.option("--seed", type=int, default=1, show_default=True),
    click.option("--ccds", type=int, help="CCDs along a side: 1 by default, 6 for all of VIS."),
    click.option("--pixels", type=int, help="Side of a smaller quadrant; without --ccds, of the only one."),
    click.option("--movers", type=int, help="Number of movers in a field."),
    click.option("--mag", "mags", type=float, nargs=2, metavar="MIN MAX", help="Movers' magnitudes."),
    click.option("--rate", "rates", type=float, nargs=2, metavar="MIN MAX", help="Movers' rates, arcsec/h."),
    click.option(
        "--artefact",
        "artefacts",
        type=click.Choice([*ARTEFACT_SETS, *ARTEFACTS]),
        multiple=True,
        help="Repeatable. 'realistic' is all but the storm and the mirrored quadrant.",
    ),
    click.option("--raw", is_flag=True, help="Raw frames with a rough WCS, and master bias, dark and flat."),
)
