"""Pools the seeds of each cell, and holds the cells to their targets."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

from rich.table import Table

from bench import charts
from bench.benchmark import percentile
from bench.kernels.trials import HIGH, STEP, Sample, Service, SetUp
from lab.story import Figure

Seeds = Sequence[Sample]

_LATE_US = 500
_MOST_LATE_PERCENT = {SetUp.INSTALL: 5, SetUp.TUNED: 2}
_LEAST_BUSY_PERCENT = {"6.1": 68, "6.12": 68, "6.18": 55}
_LEAST_BUSY_UNHURT_PERCENT, _LEAST_BUSY_TUNED_PERCENT = 93, 88
_MOST_TUNED_P99_RATIO = 1.25


@dataclass(frozen=True)
class Cell:
    kernel: str
    service: Service
    batch: str
    load: str
    seeds: Mapping[SetUp, Seeds]

    @property
    def is_low(self) -> bool:
        return self.load not in (STEP, HIGH)

    @property
    def name(self) -> str:
        return f"{self.kernel}, {self.service.name} at {self.load}, {self.batch}"


def cells(samples: Mapping[str, Sequence[Sample]]) -> list[Cell]:
    """`samples` is by kernel. With no agent, the high load stands for a step."""
    found = []
    for kernel, own in samples.items():
        groups = defaultdict[tuple[SetUp, Service, str, str], list[Sample]](list)
        for sample in own:
            groups[sample.set_up, sample.service, sample.batch, sample.load].append(sample)
        for _, service, batch, load in [key for key in groups if key[0] is SetUp.INSTALL]:
            steady = HIGH if load == STEP else load
            seeds = {
                SetUp.SOLO: groups[SetUp.SOLO, service, "", steady],
                SetUp.NO_AGENT: groups[SetUp.NO_AGENT, service, batch, steady],
                **{each: groups[each, service, batch, load] for each in _MOST_LATE_PERCENT},
            }
            found.append(Cell(kernel, service, batch, load, seeds))
    return found


def late_percent(seeds: Seeds) -> float:
    return 100 * mean(us > s.service.work_us + _LATE_US for s in seeds for us in s.latencies_us)


def p99_ms(seeds: Seeds) -> float:
    return percentile((us for each in seeds for us in each.latencies_us), 99) / 1000


def longest_ms(seeds: Seeds) -> float:
    return max(max(each.latencies_us) for each in seeds) / 1000


def busy_percent(seeds: Seeds) -> float:
    """Without the agent's own use, which an emulated CPU makes many times larger."""
    return mean(each.service_percent + each.batch_percent for each in seeds)


def summary(sample: Sample) -> str:
    beside = f" beside {sample.batch} on {sample.batch_cpus} CPUs" if sample.batch else ""
    return (
        f"{sample.set_up}: {sample.service.name} at {sample.load}{beside}: "
        f"{late_percent([sample]):.1f}% late, p99 {p99_ms([sample]):.2f} ms, "
        f"longest {longest_ms([sample]):.1f} ms, {busy_percent([sample]):.0f}% busy"
    )


def table(found: Sequence[Cell]) -> Table:
    """Each figure is of all seeds together, with the range of the single ones."""
    columns = {"Late, %": late_percent, "p99, ms": p99_ms, "Longest, ms": longest_ms}
    result = Table("Cell", "Set-up", *columns, "Node busy, %", "Batch CPUs", box=None)
    for cell in found:
        for set_up, seeds in cell.seeds.items():
            result.add_row(
                cell.name if set_up is SetUp.SOLO else "",
                set_up,
                *(_with_range(measure, seeds) for measure in columns.values()),
                f"{busy_percent(seeds):.1f}",
                " ".join(str(each.batch_cpus) for each in seeds),
            )
    return result


def figures(found: Sequence[Cell]) -> Iterator[Figure]:
    for cell in found:
        bare = cell.seeds[SetUp.NO_AGENT]
        for set_up, most_late in _MOST_LATE_PERCENT.items():
            seeds, is_low = cell.seeds[set_up], cell.is_low
            what, late = f"{cell.name}, {set_up}: late", late_percent(seeds)
            yield Figure(what, late, "%", high=most_late) if is_low else Figure(what, late, "%")
            if is_low:
                yield Figure("  node busy", busy_percent(seeds), "%", _least_busy(cell, set_up))
            if is_low and set_up is SetUp.TUNED:
                ratio = p99_ms(seeds) / p99_ms(cell.seeds[SetUp.SOLO])
                yield Figure("  p99", ratio, "x solo", high=_MOST_TUNED_P99_RATIO)
            for name, measure in (("p99", p99_ms), ("longest", longest_ms)):
                lowest, highest = _range(measure, bare)
                most = round(measure(bare) + highest - lowest, 3)
                yield Figure(f"  {name}, against no agent", measure(seeds), "ms", high=most)


def chart(found: Sequence[Cell], path: Path) -> None:
    panels: dict[str, dict[str, list[tuple[float, float]]]] = {}
    for cell in (each for each in found if each.is_low):
        series = panels.setdefault(f"Linux {cell.kernel}", {})
        for set_up, seeds in cell.seeds.items():
            series.setdefault(set_up, []).append((busy_percent(seeds), late_percent(seeds)))
    charts.scatter(panels, "Node busy (%)", "Requests that waited over 0.5 ms (%)", path)


def _least_busy(cell: Cell, set_up: SetUp) -> int:
    if set_up is SetUp.TUNED:
        return _LEAST_BUSY_TUNED_PERCENT
    needs_help = late_percent(cell.seeds[SetUp.NO_AGENT]) > _MOST_LATE_PERCENT[set_up]
    return _LEAST_BUSY_PERCENT[cell.kernel] if needs_help else _LEAST_BUSY_UNHURT_PERCENT


def _range(measure: Callable[[Seeds], float], seeds: Seeds) -> tuple[float, float]:
    values = [measure([each]) for each in seeds]
    return min(values), max(values)


def _with_range(measure: Callable[[Seeds], float], seeds: Seeds) -> str:
    return "{:.2f} ({:.2f} to {:.2f})".format(measure(seeds), *_range(measure, seeds))
