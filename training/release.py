"""What every training job leaves behind: a checked ONNX file, its card and plots, and a verdict."""

import io
import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image

from broker.arrays import Singles
from broker.classification.model_file import Contract, ModelFile
from broker.errors import BrokerError
from broker.outputs import replacing
from broker.version import __version__

OPSET = 18
IR_VERSION = 9  # the oldest onnxruntime that the broker accepts reads it
TOLERATED_LOSS = 0.02  # two trainings of one recipe differ by about half of this


@dataclass(frozen=True, slots=True)
class Comparison:
    """The score, from 0 to 1, of the new and the current model on one test."""

    test: str
    new: float
    current: float
    cases: int  # that are independent of each other

    @property
    def is_worse(self) -> bool:
        return self.new < self.current - max(TOLERATED_LOSS, 0.5 / self.cases**0.5)


@dataclass(frozen=True, slots=True)
class Release:
    name: str  # the stem of its files
    model: bytes
    card: str
    plots: Mapping[str, Figure]
    comparisons: Sequence[Comparison]

    def write(self, out: Path) -> Path:
        """Write the files and return the model's. A worse one is set aside, and raises an error."""
        worse = [each for each in self.comparisons if each.is_worse]
        folder = out / "rejected" if worse else out
        files = {f"{self.name}-{title}.png": _png(figure) for title, figure in self.plots.items()}
        files |= {f"{self.name}.md": self.card.encode(), f"{self.name}.onnx": self.model}
        for name, content in files.items():
            with replacing(folder / name) as file:
                file.write(content)
        if worse:
            losses = "; ".join(f"{each.new:.1%} against {each.current:.1%} on {each.test}" for each in worse)
            raise BrokerError(f"the new model is worse than the current one ({losses}); it is in {folder}")
        return folder / f"{self.name}.onnx"


def serialise(graph: onnx.GraphProto, contract: Contract, **metadata: object) -> bytes:
    model = onnx.helper.make_model(
        graph,
        ir_version=IR_VERSION,
        opset_imports=[onnx.helper.make_opsetid("", OPSET), onnx.helper.make_opsetid("ai.onnx.ml", 1)],
        producer_name="sso-train",
        producer_version=__version__,
    )
    properties = contract.metadata() | metadata
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in properties.items()})
    onnx.checker.check_model(model)
    return bytes(model.SerializeToString())


@contextmanager
def as_file(model: bytes) -> Iterator[Path]:
    """The model where the broker's own loader can be pointed at it."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "new.onnx")
        path.write_bytes(model)
        yield path


def check_export(
    model: ModelFile, features: Singles, expected: NDArray[np.floating], *, ties: float = 0
) -> None:
    """Require onnxruntime to answer as the trainer does. Rounding may decide a share of ``ties``."""
    differs = ~np.isclose(model.run(features)[0], expected, rtol=0, atol=1e-4).all(axis=1)
    if differs.mean() > ties:
        raise BrokerError(f"the ONNX export differs from the trainer on {differs.mean():.1%} of the samples")


def _png(figure: Figure) -> bytes:
    """With a palette, which makes plots a third of the size."""
    drawn, packed = io.BytesIO(), io.BytesIO()
    figure.savefig(drawn, format="png", dpi=90)
    Image.open(drawn).convert("RGB").quantize(128).save(packed, format="png", optimize=True)
    return packed.getvalue()
