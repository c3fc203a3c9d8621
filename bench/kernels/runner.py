"""Runs the trials on every kernel, a few guests at a time, and keeps and shows the results."""

import os
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
from rich.console import Console

from bench.kernels import emulator, initrd, report, trials
from bench.kernels.trials import Sample, SetUp, Trial
from bench.runner import IMAGES, RESULTS, figure_table
from lab.errors import LabError
from lab.layout import CHECKOUT

NAME = "kernels"

_SEEDS, _QUICK_SEEDS = 3, 2
_MOST_GUESTS = 4  # Each takes a core and 3 GiB.
# Two guests of about equal length for each kernel.
_GUESTS = ((SetUp.INSTALL, SetUp.SOLO), (SetUp.TUNED, SetUp.NO_AGENT))


def run(quick: bool) -> bool:
    """Whether every figure met its target."""
    console = Console(markup=False, highlight=False, width=None if sys.stdout.isatty() else 140)
    started_at, stem = time.monotonic(), RESULTS / f"{NAME}-{time.strftime('%Y%m%d-%H%M%S')}"
    pairings, seeds = (trials.QUICK, _QUICK_SEEDS) if quick else (trials.FULL, _SEEDS)
    kernels = {version: emulator.kernel_file(version) for version in emulator.KERNELS}
    emulator.prepare()
    common = initrd.common()
    RESULTS.mkdir(exist_ok=True)

    def say(sentence: str) -> None:
        console.print(f"{time.monotonic() - started_at:5.0f} s  {sentence}", soft_wrap=True)

    def guest(version: str, number: int) -> list[Sample]:
        planned = [t for set_up in _GUESTS[number] for t in trials.trials(set_up, pairings, seeds)]
        log = Path(f"{stem}-{version}-{number}.log")
        return measure(kernels[version], common, planned, log, lambda s: say(f"{version}, {s}"))

    console.print(f"\n{NAME}: {', '.join(k.name for k in kernels.values())}", style="bold cyan")
    with ThreadPoolExecutor(min(_MOST_GUESTS, len(os.sched_getaffinity(0)))) as pool:
        newest_first = reversed(kernels)  # Those take the longest.
        guests = {v: [pool.submit(guest, v, n) for n in range(len(_GUESTS))] for v in newest_first}
    samples = {v: [s for each in guests[v] for s in each.result()] for v in kernels}
    files = {version: kernel.name for version, kernel in kernels.items()}
    stem.with_suffix(".json").write_bytes(msgspec.json.encode({"kernels": files, "raw": samples}))

    cells = report.cells(samples)
    figures = list(report.figures(cells))
    console.print(report.table(cells), figure_table(figures))
    image = stem.with_suffix(".png") if quick else IMAGES / f"{NAME}.png"
    report.chart(cells, image)
    say(f"Raw results, beside the agents' logs: {stem.with_suffix('.json').relative_to(CHECKOUT)}")
    say(f"Chart: {image.relative_to(CHECKOUT)}")
    return all(figure.met for figure in figures)


def measure(
    kernel: Path, common: bytes, planned: Sequence[Trial], log: Path, say: Callable[[str], None]
) -> list[Sample]:
    """In one guest. All that it prints goes to `log`, so a run that is cut short is not lost."""
    files = common + initrd.of_file("trials.json", msgspec.json.encode(planned))
    samples: list[Sample] = []
    with log.open("w") as file:
        for line in emulator.console_of(kernel, files):
            print(line, file=file, flush=True)
            if line == trials.END_LINE:
                return samples
            if line.startswith(trials.RESULT_PREFIX):
                sample = msgspec.json.decode(line.removeprefix(trials.RESULT_PREFIX), type=Sample)
                samples.append(sample)
                say(report.summary(sample))
    raise LabError(f"the guest with {kernel.name} ended early; see {log}")
