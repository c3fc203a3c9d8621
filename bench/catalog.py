"""Every benchmark. To add one, write a module with a `BENCHMARK` and list it here."""

from dataclasses import asdict
from typing import Any

from bench import (
    admission,
    churn,
    cost,
    day,
    extender_memory,
    extender_telemetry,
    extender_throughput,
    extender_verbs,
    faults,
    fleet,
    job_stream,
    latency,
    memory,
    memory_vm,
    network,
    network_cni,
    network_cost,
    scale,
    short_jobs,
    spark,
    start,
    throttle,
)
from bench.benchmark import Benchmark

BENCHMARKS: dict[str, Benchmark[Any]] = {
    module.BENCHMARK.name: module.BENCHMARK
    for module in (
        cost,
        scale,
        churn,
        faults,
        latency,
        day,
        short_jobs,
        job_stream,
        spark,
        throttle,
        memory,
        memory_vm,
        start,
        admission,
        fleet,
        network,
        network_cni,
        network_cost,
        extender_verbs,
        extender_telemetry,
        extender_throughput,
        extender_memory,
    )
}


def describe() -> str:
    lines = (
        f"{name}: " + " ".join(f"{key}={value}" for key, value in asdict(each.full).items())
        for name, each in BENCHMARKS.items()
    )
    return "\n".join(("\b", "Settings of a full run:", *lines))  # \b: click must not rewrap
