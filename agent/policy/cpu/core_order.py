"""Which cores batch work gives up first."""

from agent.model.snapshot import Cores


def extended(taken: tuple[int, ...], count: int, cores: Cores, waited_on: int) -> tuple[int, ...]:
    """`taken`, with more cores after it until there are `count`. All are masks of CPUs.

    A thread that wakes looks for an idle CPU only among those that share its cache. So cores come
    evenly from the cache domains in which services waited, and from the others only after that.
    """
    chosen = list(taken)
    left = [[core for core in domain if core not in taken] for domain in cores.domains]
    for own in left:
        own.sort(key=lambda core: not core & waited_on)

    def rank(number: int) -> tuple[bool, float]:
        domain = cores.domains[number]
        return not sum(domain) & waited_on, -len(left[number]) / len(domain)

    while len(chosen) < count:
        number = min((each for each, own in enumerate(left) if own), key=rank)
        chosen.append(left[number].pop(0))
    return tuple(chosen)


def still_shared(taken: tuple[int, ...], cores: Cores) -> tuple[int, ...]:
    """kubelet may have given some to single pods meanwhile. Batch work keeps one in any case."""
    shared = {core for domain in cores.domains for core in domain}
    return tuple(core for core in taken if core in shared)[: cores.count - 1]
