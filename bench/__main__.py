"""`python -m bench`: each benchmark in a lab of its own."""

import subprocess
import sys
from pathlib import Path

import click

from bench import catalog, harvest, runner
from bench.kernels import runner as kernels
from lab import agent_image
from lab.errors import LabError
from lab.layout import inside_lab

_WITHOUT_LAB = (harvest.NAME, kernels.NAME)


@click.command(epilog=catalog.describe())
@click.argument("names", nargs=-1, type=click.Choice([*catalog.BENCHMARKS, *_WITHOUT_LAB]))
@click.option("--quick", is_flag=True, help="Tiny settings: shows that it runs, and no more.")
@click.option("--set", "changes", multiple=True, metavar="KEY=NUMBER", help="Change a setting.")
@click.option(
    "--traces",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The folder of CSV traces for harvest.",
)
def main(
    names: tuple[str, ...], quick: bool, changes: tuple[str, ...], traces: Path | None
) -> None:
    """Run the named benchmarks, or all. Exits with 1 if a figure misses its target.

    Raw results go to .bench/. A run without --quick or --set also draws into docs/images/.
    """
    if harvest.NAME in names and not traces:
        raise click.UsageError("harvest needs --traces FOLDER")
    chosen = [
        catalog.BENCHMARKS[name] for name in names or catalog.BENCHMARKS if name not in _WITHOUT_LAB
    ]
    if kernels.NAME in names and changes:
        raise click.UsageError("kernels has no settings to change")
    try:
        settings = [benchmark.settings(quick, changes) for benchmark in chosen]
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--set") from None
    missed = []
    if harvest.NAME in names or not names:
        if not traces:
            click.echo(
                'Left out: harvest, which needs traces: make bench BENCH="harvest --traces FOLDER"'
            )
        elif not harvest.run(traces):
            missed.append(harvest.NAME)
    if (kernels.NAME in names or not names) and not kernels.run(quick):
        missed.append(kernels.NAME)
    if inside_lab():
        sys.exit(0 if all(list(map(runner.run, chosen, settings))) and not missed else 1)

    if any(benchmark.needs_python for benchmark in chosen):
        agent_image.archive()
    for benchmark in chosen:
        benchmark.prepare()
    options = ["--quick"] * quick + [f"--set={change}" for change in changes]
    for each in chosen:
        in_lab = [sys.executable, "-m", "lab.vm" if each.needs_vm else "lab", "run"]
        if subprocess.call([*in_lab, sys.executable, "-m", "bench", each.name, *options]):
            missed.append(each.name)
    if missed:
        sys.exit(f"bench: missed a target or failed: {', '.join(missed)}")


if __name__ == "__main__":
    try:
        main()
    except (LabError, OSError) as failure:
        sys.exit(f"bench: {failure}")
