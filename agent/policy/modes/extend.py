"""The `extend` policy, which is Volcano's: sell a share of what has been idle lately.

offer = the mean of (ratio * idle) over ten samples, each weighing twice the one before
"""

from itertools import count
from operator import lshift
from typing import ClassVar

from agent.config.sections import RESOURCES
from agent.model.wording import amount
from agent.policy.given import Given
from agent.policy.modes.watermarks import WatermarkPolicy
from agent.policy.offer import Estimate, OfferState
from kube.quantity import INT64_MAX


class ShareOfIdle(Estimate, frozen=True):
    ratio_percent: int
    samples: tuple[int, ...]  # Oldest first.
    weighted_mean: int

    @property
    def value(self) -> int:
        return self.weighted_mean

    def reason(self, resource: str) -> str:
        return f"{self.ratio_percent}% of the {resource} that was idle lately"

    def arithmetic(self, resource: str) -> str:
        number = len(self.samples)
        return (
            f"{self.ratio_percent}% of idle is {amount(resource, self.samples[-1])} now, "
            f"{amount(resource, self.value)} over {number} sample{'s' * (number > 1)}"
        )


class Extend(WatermarkPolicy):
    name = "extend"
    dials: ClassVar = dict.fromkeys(RESOURCES, "--oversubscription-ratio")
    # Batch work's own use lowers the offer only afterwards, so the node can overshoot.
    trusts_offer = False

    def estimates(self, given: Given, state: OfferState) -> dict[str, Estimate]:
        found: dict[str, Estimate] = {}
        ratio = given.options.ratio_percent
        for resource, idle in state.idle.items():
            samples = tuple(min(each * ratio // 100, INT64_MAX) for each in idle)
            found[resource] = ShareOfIdle(ratio, samples, weighted_mean(samples))
        return found


def weighted_mean(samples: tuple[int, ...]) -> int:
    return sum(map(lshift, samples, count())) // ((1 << len(samples)) - 1)
