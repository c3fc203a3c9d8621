"""Reads a fleet from files and folders."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import click

from ctl.simulate import workers
from ctl.simulate.csv_trace import Hints, read_hosts
from ctl.simulate.model import Node, Trace
from ctl.simulate.readings import TraceError, Warn
from ctl.simulate.table import MAX_BYTES
from kube.text import printable

_SUFFIXES = (".csv", ".tsv")
_STDIN = "-"


def read_nodes(sources: Sequence[str], hints: Hints, warn: Warn) -> list[Node]:
    """Names each node after its host in a file that has several, and otherwise after the file."""
    paths = list(dict.fromkeys(path for source in sources for path in _files_of(source)))
    if _STDIN in paths and len(paths) > 1:
        raise TraceError("standard input can't be read together with other files")
    results = workers.run_all("Reading", [partial(_read, path, hints) for path in paths])
    found = []
    for path, (traces, warnings) in zip(paths, results, strict=True):
        for warning in warnings:
            warn(f"{printable(path)}: {warning}" if len(paths) > 1 else warning)
        found += [(host or Path(path).stem, path, host, trace) for host, trace in traces.items()]
    counts = Counter(name for name, *_ in found)
    return [
        Node(name if counts[name] == 1 else f"{path}:{host}" if host else path, trace)
        for name, path, host, trace in found
    ]


def _files_of(source: str) -> list[str]:
    if source == _STDIN or not Path(source).is_dir():
        return [source if source == _STDIN else str(Path(source))]
    try:
        # A Mac leaves "._" files beside the real ones, and Excel "~$" files.
        files = [
            str(path)
            for path in sorted(Path(source).iterdir())
            if path.suffix.lower() in _SUFFIXES and not path.name.startswith((".", "~$"))
        ]
    except OSError as error:
        raise TraceError(f"{printable(source)}: {error.strerror}") from None
    if not files:
        raise TraceError(f"{printable(source)}: this folder has no .csv or .tsv file")
    return files


def _read(path: str, hints: Hints) -> tuple[dict[str, Trace], list[str]]:
    warnings: list[str] = []
    try:
        with click.open_file(path, "rb") as file:
            return read_hosts(file.read(MAX_BYTES + 1), hints, warnings.append), warnings
    except (TraceError, OSError) as error:
        name = "<stdin>" if path == _STDIN else printable(path)
        cause = error.strerror if isinstance(error, OSError) else error
        raise TraceError(f"{name}: {cause}") from None
