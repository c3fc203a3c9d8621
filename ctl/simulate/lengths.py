"""How long the jobs of the queue run."""

import random
from collections.abc import Iterator
from itertools import accumulate, repeat

# Percent of the jobs; and their least, mean and greatest seconds. These are the best-effort pods
# of Alibaba's cluster-trace-gpu-v2023 (Weng et al., USENIX ATC 2023). The last bound is assumed.
_MIX = (
    (9.2, 1, 35, 60),
    (45.9, 60, 168, 300),
    (12.7, 300, 517, 900),
    (15.9, 900, 1_639, 3_600),
    (8.7, 3_600, 7_842, 14_400),
    (7.2, 14_400, 28_444, 86_400),
    (0.4, 86_400, 181_008, 345_600),
)
MIX_MEAN_S = sum(share * mean_s for share, _, mean_s, _ in _MIX) / 100


def queue(job_s: float | None) -> Iterator[float]:
    """The seconds of work in each job. None is the real mix, which is the same in every replay."""
    return _mixed() if job_s is None else repeat(job_s)


def _mixed() -> Iterator[float]:
    dice, weights = random.Random(0), list(accumulate(row[0] for row in _MIX))
    while True:
        ((_, least_s, mean_s, most_s),) = dice.choices(_MIX, cum_weights=weights)
        skew = (most_s - least_s) / (mean_s - least_s) - 1  # This gives the row its mean.
        yield least_s + (most_s - least_s) * dice.random() ** skew
