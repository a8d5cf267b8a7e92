"""The `previse` command. The library is imported inside each command, so that help is instant."""

import gc
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from previse.errors import PreviseError

app = typer.Typer(
    help="Revise beliefs by data, in a graph whose parts are specified only as far as you honestly can.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file.", show_default=False)]
DataPaths = Annotated[
    list[Path] | None, typer.Argument(metavar="[DATA]...", help="Tables, as CSV.", show_default=False)
]
Method = Annotated[str, typer.Option(help="auto, single-pass, iterated or mcmc.")]
Encoding = Annotated[str | None, typer.Option(help="The tables' encoding, such as cp1252, if it is not UTF-8.")]
Out = Annotated[Path | None, typer.Option(help="Write every row to this CSV file, at full precision.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, at full precision.")]
Seed = Annotated[int | None, typer.Option(help="The seed of any random draws.")]


def _tables(paths: list[Path] | None, encoding: str | None) -> list[Any]:
    from previse.files.inputs import read_table

    return [read_table(path, encoding) for path in paths or ()]


@app.command()
def update(
    model: ModelPath,
    data: DataPaths = None,
    method: Method = "auto",
    level: Annotated[float | None, typer.Option(help="Add central intervals, as in 0.9.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Print every row, however many.")] = False,
    out: Out = None,
    as_json: AsJson = False,
    seed: Seed = None,
    ess: Annotated[int, typer.Option(help="Effective draws, if sampling is needed.")] = 2000,
    encoding: Encoding = None,
) -> None:
    """Print prior beside revised beliefs. With no data, print the prior."""
    from previse.api.model import load
    from previse.cli import printing

    printing.protect_inputs(out, [model, *(data or ())])
    posterior = load(model).update(_tables(data, encoding), method, seed, ess=ess)
    printing.report_posterior(posterior, level, everything, out, as_json)


@app.command()
def check(model: ModelPath, data: DataPaths = None, method: Method = "auto", encoding: Encoding = None) -> None:
    """List every problem in a model and its tables, without updating."""
    from previse.api.model import check_file
    from previse.errors import raise_all

    raise_all(check_file(model, _tables(data, encoding), method))
    typer.echo("No problems found." if data else "No problems found in the model. Give its tables to check those too.")


@app.command()
def simulate(
    model: ModelPath,
    data: DataPaths = None,
    n: Annotated[int, typer.Option("--n", "-n", help="How many draws.")] = 1,
    out: Out = None,
    as_json: AsJson = False,
    seed: Seed = None,
    encoding: Encoding = None,
) -> None:
    """Draw from the model, as CSV. The tables give its inputs; what they observe is drawn afresh."""
    from previse.api.model import load
    from previse.cli import printing

    printing.protect_inputs(out, [model, *(data or ())])
    printing.report_draws(load(model), _tables(data, encoding), n, seed, out, as_json)


def _print_version(asked: bool) -> None:
    if asked:
        from previse import __version__

        typer.echo(f"previse {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


def launch() -> None:
    """The program. Collecting garbage among the libraries' own objects would take a fifth of a small job."""
    gc.set_threshold(200_000)
    try:
        main()
    finally:
        gc.freeze()


def main(arguments: list[str] | None = None) -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="previse")
    except PreviseError as error:
        from previse.views.tables import printable

        for problem in error.problems or (error,):
            typer.echo(f"error: {printable(str(problem))}", err=True)
        sys.exit(2)
