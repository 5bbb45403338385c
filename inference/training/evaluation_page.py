"""One HTML page that needs no other file and runs no script."""

import base64
from collections.abc import Mapping, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from inference.findings import Grade
from inference.training.evaluation import Evaluation
from inference.training.metrics import Curve
from inference.training.worst_cases import COLOURS

PLOT_SIDE = 300


def page(evaluations: Sequence[Evaluation], about: Mapping[str, object]) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"points": _points, "base64": lambda b: base64.b64encode(b).decode()}
    return environment.get_template("evaluation.html").render(
        evaluations=evaluations, about=about, grades=list(Grade), colours=COLOURS, side=PLOT_SIDE
    )


def _points(curve: Curve) -> str:
    points = (f"{x * PLOT_SIDE:.1f},{(1 - y) * PLOT_SIDE:.1f}" for x, y in curve)
    return " ".join(dict.fromkeys(points))
