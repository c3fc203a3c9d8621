"""The policies that decide what is sold and when it is taken back. Only this package names them."""

from agent.config.sections import Config
from agent.policy.modes.base import Policy
from agent.policy.modes.extend import Extend
from agent.policy.modes.fill import Fill
from agent.policy.modes.peak import Peak
from agent.policy.options import Options

BY_NAME: dict[str, Policy] = {each.name: each for each in (Extend(), Peak(), Fill())}


def chosen(options: Options, config: Config) -> tuple[Policy, str | None]:
    """The policy in force and, if it stands in for the one that was asked for, why."""
    wanted = BY_NAME[config.oversubscription.policy or options.policy]
    if lack := wanted.lack(options, config):
        return BY_NAME[Peak.name], f"{wanted.name} behaves as {Peak.name}, because {lack}"
    return wanted, None
