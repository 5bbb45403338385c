"""retinode train: make a weights folder from labelled photographs."""

from pathlib import Path
from typing import Annotated

import typer

from dicom_node.commands.console import fail
from dicom_node.commands.model_options import DEVICE, Data, Weights, engine_option


def train(
    data: Data,
    out: Annotated[
        Path, typer.Option(file_okay=False, help="The weights folder to write, or to resume in.")
    ] = Path("retinode-training"),
    fine_tune: Annotated[
        bool, typer.Option("--fine-tune", help="Adapt --weights to these photographs.")
    ] = False,
    large: Annotated[
        bool,
        typer.Option("--large", help="The recipe for a GPU: a large teacher, whole photographs."),
    ] = False,
    weights: Weights = None,
    engine: Annotated[
        str | None, engine_option("Train this research engine instead of the model.")
    ] = None,
    share: Annotated[
        float, typer.Option(min=0, help="Train for this share of the recipe's steps.")
    ] = 1.0,
    device: Annotated[str, DEVICE] = "auto",
) -> None:
    """Train on the rows whose split is 'train'. After a stop, the same command resumes."""
    from inference.manifest import SHIPPED, WeightsError
    from inference.training import recipe

    if bool(engine) + fine_tune + large > 1:
        fail("choose one of --engine, --fine-tune and --large")
    if weights and not fine_tune:
        fail("--weights names what to fine-tune; add --fine-tune")
    try:
        if engine:
            from inference.training.engines import train_engine

            train_engine(engine, data, out, device, share)
        else:
            plan, command = recipe.STANDARD, "retinode train DATA"
            if fine_tune:
                plan, command = recipe.FINE_TUNE, f"{command} --fine-tune"
            if large:
                plan, command = recipe.LARGE, f"{command} --large"
            if share != 1:
                plan, command = plan.shortened(share), f"{command} --share {share:g}"
            start = (weights or SHIPPED) if fine_tune else None
            recipe.train(data, out, plan, device, start, command)
    except (ValueError, OSError, WeightsError) as error:
        fail(str(error))
    chosen = f" --engine {engine}" if engine else ""
    typer.echo(f"Wrote {out}. Check it with: retinode evaluate {data} --weights {out}{chosen}")
