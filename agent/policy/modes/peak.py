"""The `peak` policy: sell what lies between the next hour's peak of online use and the watermark.

offer = (high watermark - 1 point - predicted peak - charges for new pods) * share while learning
"""

from typing import ClassVar

from agent.model.wording import amount
from agent.policy.given import Given
from agent.policy.history import day
from agent.policy.modes.watermarks import KEYS, WatermarkPolicy
from agent.policy.offer import Estimate, OfferState

# Use right at the watermark already counts as high.
_MARGIN_PERCENT = 1
_FIRST_SHARE_PERCENT, _LEARNING_BUCKETS = 25, 24


class UnderWatermark(Estimate, frozen=True):
    ceiling: int
    predicted: int
    charged: int
    share_percent: int
    history_seconds: int

    @property
    def value(self) -> int:
        return max(0, self.ceiling - self.predicted - self.charged) * self.share_percent // 100

    @property
    def expected_use(self) -> int:
        return self.predicted

    def reason(self, resource: str) -> str:
        text = (
            f"{amount(resource, self.ceiling)} fit under the {resource} watermark, "
            f"online use may peak at {amount(resource, self.predicted)}"
        )
        if self.charged:
            text += f", plus {amount(resource, self.charged)} for new online pods"
        if self.share_percent < 100:
            text += f" ({self.share_percent}% of the rest is offered while the history is short)"
        return text

    def arithmetic(self, resource: str) -> str:
        text = f"{amount(resource, self.ceiling)} ceiling - {amount(resource, self.predicted)} peak"
        if self.charged:
            text += f" - {amount(resource, self.charged)} new pods"
        if self.share_percent < 100:
            minutes = self.history_seconds // 60
            text = f"({text}) x {self.share_percent}% for {minutes} min of history"
        return f"{text} = {amount(resource, self.value)}"


class Peak(WatermarkPolicy):
    name = "peak"
    dials: ClassVar = {resource: f"{key}HighWatermark" for resource, key in KEYS.items()}

    def estimates(self, given: Given, state: OfferState) -> dict[str, Estimate]:
        found: dict[str, Estimate] = {}
        thresholds, allocatable = self.thresholds(given.config), given.snapshot.node.allocatable
        for resource in state.online:
            buckets = len(state.day.histories[resource].peaks)
            learnt = min(buckets, _LEARNING_BUCKETS)
            percent = max(0, min(thresholds[resource].high, 100) - _MARGIN_PERCENT)
            found[resource] = UnderWatermark(
                ceiling=allocatable[resource] * percent // 100,
                predicted=day.predicted(state.day, resource) or 0,
                charged=state.day.charges.get(resource, 0),
                share_percent=_FIRST_SHARE_PERCENT
                + (100 - _FIRST_SHARE_PERCENT) * learnt // _LEARNING_BUCKETS,
                history_seconds=buckets * day.BUCKET_S,
            )
        return found
