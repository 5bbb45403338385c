"""retinode train: make a weights folder from labelled photographs."""

from pathlib import Path
from typing import Annotated

import typer

from dicom_node.commands.console import fail


def train(
    data: Annotated[
        Path,
        typer.Argument(
            exists=True, file_okay=False, help="A folder with labels.csv, or a folder of those."
        ),
    ],
    out: Annotated[
        Path, typer.Option(file_okay=False, help="The weights folder to write, or to resume in.")
    ] = Path("retinode-training"),
    fine_tune: Annotated[
        bool, typer.Option("--fine-tune", help="Adapt existing weights to these photographs.")
    ] = False,
    weights: Annotated[
        Path | None,
        typer.Option(
            exists=True, file_okay=False, help="What to fine-tune.", show_default="what ships"
        ),
    ] = None,
    engine: Annotated[
        str | None, typer.Option(help="Train this research engine instead of the model.")
    ] = None,
    share: Annotated[
        float, typer.Option(min=0, help="Train for this share of the recipe's steps.")
    ] = 1.0,
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
) -> None:
    """Train on the rows whose split is 'train'. After a stop, the same command resumes."""
    from inference.manifest import SHIPPED, WeightsError
    from inference.training import recipe

    if engine and fine_tune:
        fail("--fine-tune is for the default model; leave it out to train an engine")
    if weights and not fine_tune:
        fail("--weights names what to fine-tune; add --fine-tune")
    try:
        if engine:
            from inference.training.engines import train_engine

            train_engine(engine, data, out, device, share)
        else:
            plan = (recipe.FINE_TUNE if fine_tune else recipe.FULL).shortened(share)
            start = (weights or SHIPPED) if fine_tune else None
            words = ["retinode train DATA", "--fine-tune" * fine_tune, f"--share {share:g}" * (share != 1)]
            recipe.train(data, out, plan, device, start, " ".join(filter(None, words)))
    except (ValueError, OSError, WeightsError) as error:
        fail(str(error))
    typer.echo(f"Wrote {out}. Check it with: retinode evaluate {data} --weights {out}")
