"""The `previse` command. The library is imported inside each command, so that help is instant."""

import gc
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from previse.errors import PreviseError

app = typer.Typer(
    help="Revise beliefs by data, in a graph whose parts are specified only as far as you honestly can.",
    epilog="New here? Run: previse example pumps",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

ModelPath = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A model file, or a network such as BIF.", show_default=False)
]
StartPath = Annotated[
    Path,
    typer.Argument(
        metavar="MODEL", help="A model file, a network such as BIF, or a saved posterior.", show_default=False
    ),
]
DataPaths = Annotated[
    list[Path] | None,
    typer.Argument(metavar="[DATA]...", help="Tables: CSV, Excel, Parquet or JSON.", show_default=False),
]
See = Annotated[list[str] | None, typer.Option(metavar="NODE=STATE", help="A discrete finding; give it once for each.")]
Method = Annotated[
    str | None, typer.Option(help="auto (the default), single-pass, iterated, grid, laplace, variational or mcmc.")
]
Target = Annotated[str, typer.Option(help="One quantity, such as total, rate[3] or sum(rate).", show_default=False)]
Level = Annotated[float | None, typer.Option(help="Add central intervals, as in 0.9.")]
Everything = Annotated[bool, typer.Option("--all", help="Print every row, however many.")]
NodeName = Annotated[str | None, typer.Option(help="The data node that the rows are about, if there are several.")]
Encoding = Annotated[str | None, typer.Option(help="The tables' encoding, such as cp1252, if it is not UTF-8.")]
Out = Annotated[Path | None, typer.Option(help="Write every row to this CSV file, at full precision.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, at full precision.")]
Seed = Annotated[int | None, typer.Option(help="The seed of any random draws.")]


def _tables(paths: list[Path] | None, encoding: str | None) -> list[Any]:
    from previse.files.inputs import read_table

    return [read_table(path, encoding) for path in paths or ()]


def _posterior(
    model: Path,
    data: list[Path] | None,
    encoding: str | None,
    out: Path | None,
    see: list[str] | None = None,
    **options: Any,
) -> Any:
    from previse.cli.inputs import posterior_from, protect_inputs
    from previse.views.progress import working

    protect_inputs(out, [model, *(data or ())])
    with working("Updating. The first run of a new kind of model also compiles its kernels."):
        return posterior_from(model, _tables(data, encoding), see or [], **options)


@app.command()
def update(
    model: StartPath,
    data: DataPaths = None,
    see: See = None,
    method: Method = None,
    level: Level = None,
    everything: Everything = False,
    out: Out = None,
    as_json: AsJson = False,
    save: Annotated[Path | None, typer.Option(help="Save the posterior, to carry on from later.")] = None,
    forecast: Annotated[int | None, typer.Option(help="Show the chains this many steps ahead instead.")] = None,
    retract: Annotated[Path | None, typer.Option(help="A table of rows to take back.")] = None,
    seed: Seed = None,
    ess: Annotated[int | None, typer.Option(help="Effective draws if sampling is needed; 2000 by default.")] = None,
    encoding: Encoding = None,
) -> None:
    """Print prior beside revised beliefs. With no data, print the prior."""
    from previse.cli import inputs, printing

    retracted = [retract] if retract else []
    inputs.protect_inputs(out, [*retracted, *filter(None, [save])])
    inputs.protect_inputs(save, [*(data or ()), *retracted, *([] if inputs.is_saved(model) else [model])])
    posterior = _posterior(model, data, encoding, out, see, method=method, rng=seed, ess=ess)
    posterior = posterior.retract(_tables(retracted, encoding)) if retract else posterior
    printing.report_posterior(
        posterior if forecast is None else posterior.forecast(forecast), level, everything, out, as_json
    )
    if save is not None:
        posterior.save(save)


@app.command()
def check(model: ModelPath, data: DataPaths = None, method: Method = None, encoding: Encoding = None) -> None:
    """List every problem in a model and its tables, without updating."""
    from previse.api.model import check_file
    from previse.errors import raise_all

    raise_all(check_file(model, _tables(data, encoding), method or "auto"))
    typer.echo("No problems found." if data else "No problems found in the model. Give its tables to check those too.")


@app.command()
def diagnose(
    model: StartPath,
    data: DataPaths = None,
    target: Annotated[str | None, typer.Option(help="Also show which sources moved this quantity.")] = None,
    method: Method = None,
    out: Annotated[Path | None, typer.Option(help="Write the whole table of sources to this CSV file.")] = None,
    encoding: Encoding = None,
) -> None:
    """Show how far beliefs moved, and which evidence is surprising or in conflict."""
    from previse.cli import printing

    printing.report_diagnosis(_posterior(model, data, encoding, out, method=method).diagnose(), target, out)


@app.command()
def rank(
    model: StartPath,
    target: Target,
    data: DataPaths = None,
    see: See = None,
    candidates: Annotated[Path | None, typer.Option(help="A table of tests; by default, rows with no outcome.")] = None,
    cost: Annotated[str | None, typer.Option(help="The column of costs, if it is not named cost.")] = None,
    budget: Annotated[float | None, typer.Option(help="Choose a set of tests that costs no more than this.")] = None,
    duration: Annotated[str | None, typer.Option(help="The column that says how long each lifetime test runs.")] = None,
    below: Annotated[float | None, typer.Option(help="Count the clean runs that bring the target below this.")] = None,
    above: Annotated[float | None, typer.Option(help="The same, for above.")] = None,
    chance: Annotated[float | None, typer.Option(help="The probability wanted there; by default, the mean.")] = None,
    node: NodeName = None,
    method: Method = None,
    everything: Everything = False,
    out: Out = None,
    as_json: AsJson = False,
    encoding: Encoding = None,
) -> None:
    """Order candidate tests by the expected reduction in a target's variance for each unit of cost."""
    from previse.cli import inputs, printing

    tests = [candidates] if candidates else []
    inputs.protect_inputs(out, tests)
    posterior, rows = _posterior(model, data, encoding, out, see, method=method), _tables(tests, encoding) or None
    ranked = posterior.rank(target, rows, cost=cost, budget=budget, duration=duration, node=node)
    if below is not None or above is not None:
        ranked = printing.with_clean_runs(posterior, ranked, target, below=below, above=above, chance=chance, node=node)
    printing.report_ranking(posterior, target, ranked, everything, out, as_json)


@app.command()
def vary(
    model: StartPath,
    name: Annotated[
        str, typer.Option("--input", help="A constant, or a parameter such as rate.corr.", show_default=False)
    ],
    values: Annotated[
        list[float], typer.Option("--value", help="A value to try; give it once for each.", show_default=False)
    ],
    data: DataPaths = None,
    target: Annotated[str | None, typer.Option(help="Show only this node or expression.")] = None,
    level: Level = None,
    method: Method = None,
    everything: Everything = False,
    out: Out = None,
    as_json: AsJson = False,
    encoding: Encoding = None,
) -> None:
    """Show how the results move as a doubtful input is varied."""
    from previse.cli import printing

    frame = _posterior(model, data, encoding, out, method=method).vary(name, values, target, level)
    printing.report_frame(frame, everything, out, as_json)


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
    from previse.cli import inputs, printing

    inputs.protect_inputs(out, [model, *(data or ())])
    printing.report_draws(load(model), _tables(data, encoding), n, seed, out, as_json)


@app.command("map")
def map_scan(
    model: ModelPath,
    scan: Annotated[
        list[Path],
        typer.Argument(
            metavar="IMAGE... [DATA]...",
            help="NIfTI: one 4D file, or one for each volume. Any other file is a table.",
            show_default=False,
        ),
    ],
    out: Annotated[
        Path, typer.Option(help="The folder for the maps. An interrupted run resumes from it.", show_default=False)
    ],
    mask: Annotated[Path | None, typer.Option(help="Fit only where this image is not zero.")] = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option(
            "--input", metavar="NAME=VALUES", help="An image, a file of numbers, or numbers such as TE=4,8,12."
        ),
    ] = None,
    node: Annotated[
        str | None, typer.Option(help="The data node that the scan observes, if there are several.")
    ] = None,
    method: Annotated[str, typer.Option(help="auto, or the quicker and unchecked laplace or variational.")] = "auto",
    level: Annotated[float, typer.Option(help="The level of the lower and upper maps.")] = 0.9,
    seed: Seed = None,
    ess: Annotated[int, typer.Option(help="Effective draws in each voxel.")] = 2000,
    encoding: Encoding = None,
) -> None:
    """Fit a model in every voxel, and write maps of its means, sds, intervals, evidence and status."""
    from previse.cli import imaging

    imaging.map_scan(model, scan, out, mask, inputs or [], node, method, level, seed, ess, encoding)


@app.command()
def compare(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="MODEL... [DATA]...",
            help="Model files (.pv) and tables; or saved posteriors; or folders of maps.",
            show_default=False,
        ),
    ],
    prior: Annotated[list[float] | None, typer.Option(help="A prior weight; give it once for each model.")] = None,
    method: Method = None,
    seed: Seed = None,
    out: Annotated[Path | None, typer.Option(help="Write the table to this CSV file, or maps to this folder.")] = None,
    as_json: AsJson = False,
    encoding: Encoding = None,
) -> None:
    """Weigh models of the same data by their evidence."""
    from previse.api.comparing import compare
    from previse.cli import imaging, inputs, printing

    models = inputs.named([path for path in paths if inputs.is_model(path)])
    data = [path for path in paths if not inputs.is_model(path)]
    if all(path.is_dir() for path in paths):
        imaging.compare_folders(models, prior, out)
        return
    posteriors = {name: _posterior(path, data, encoding, out, method=method, rng=seed) for name, path in models.items()}
    printing.report_frame(compare(posteriors, prior).reset_index(), True, out, as_json)


@app.command()
def draw(
    model: StartPath,
    out: Annotated[Path, typer.Option(help="The drawing: .svg, .png, .pdf or .dot.", show_default=False)],
    data: DataPaths = None,
    see: See = None,
    encoding: Encoding = None,
) -> None:
    """Draw the graph. With data, it also shows what was observed and how far beliefs moved."""
    from previse.api.model import load
    from previse.cli import inputs

    inputs.protect_inputs(out, [model])
    (_posterior(model, data, encoding, out, see) if data or see or inputs.is_saved(model) else load(model)).draw(out)


@app.command()
def report(
    model: StartPath,
    out: Annotated[Path, typer.Option(help="The page to write, such as report.html.", show_default=False)],
    data: DataPaths = None,
    see: See = None,
    title: Annotated[str | None, typer.Option(help="The page's heading; by default, the model's name.")] = None,
    target: Annotated[
        str | None, typer.Option(help="Also rank the rows with no outcome, as tests of this quantity.")
    ] = None,
    budget: Annotated[
        float | None, typer.Option(help="Choose a set of those tests that costs no more than this.")
    ] = None,
    method: Method = None,
    seed: Seed = None,
    encoding: Encoding = None,
) -> None:
    """Write one HTML page with the results, diagnostics, model, data and methods."""
    if budget is not None and target is None:
        raise typer.BadParameter("a budget needs a --target.")
    posterior = _posterior(model, data, encoding, out, see, method=method, rng=seed)
    posterior.report(out, title or model.stem, None if target is None else posterior.rank(target, budget=budget))
    typer.echo(f"Wrote {out}.")


@app.command()
def example(
    name: Annotated[str | None, typer.Argument(help="Leave it out to list them.", show_default=False)] = None,
    folder: Annotated[Path | None, typer.Argument(help="Where to put it; by default, a folder of that name.")] = None,
) -> None:
    """Copy out a worked problem, to run and to adapt."""
    from previse.cli import examples

    if name is None:
        typer.echo(examples.describe())
        return
    typer.echo(
        f"Wrote {', '.join(examples.copy_out(name, folder or Path(name)))} to {folder or name}. Start with README.md."
    )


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
