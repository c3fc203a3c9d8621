"""What the policy in force is given on one tick."""

from typing import NamedTuple

from agent.config.sections import Config
from agent.model.snapshot import Snapshot
from agent.policy.options import Feature, Options


class Given(NamedTuple):
    snapshot: Snapshot
    config: Config
    options: Options
    active: frozenset[Feature]
