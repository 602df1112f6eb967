"""Links' round trips, as agents tell each other of them. They are advice, and change seldom, so that trees don't flap.

Waiting for a processor looks like distance. If it were told as such, every telling would flood the swarm and make a
new plan, which makes everyone wait the more. But waiting only ever adds to a round trip, and it varies, where
distance doesn't. So a delay counts only if its samples lie close above their least.
"""

from collections.abc import Sequence

import networkx as nx

NEGLIGIBLE = 0.01  # seconds. A shorter round trip counts as none: it tells more of the processor than of the link
CHANGE = 1.5  # the factor by which a round trip must move before that is told
MOST_SAMPLES = 16
DELAY = "delay"  # the attribute of a graph's edge, in seconds


def to_tell(samples: Sequence[float], told: float, agents: int) -> float:
    """The round trip that an agent's record should now give for a link, from its samples with the newest last.

    News costs a large swarm more, so that goes by more samples, and tells of changes less often.
    """
    window = min(3 + agents // 2, MOST_SAMPLES)
    if len(samples) < max(2, window // 2 if agents < 50 else window):
        return told
    latest = sorted(list(samples)[-window:])
    least, upper_quartile = latest[0], latest[3 * (len(latest) - 1) // 4]
    proven = least - 2 * (upper_quartile - least)
    if least >= told / CHANGE and proven <= max(told, NEGLIGIBLE) * CHANGE:
        return told
    return round(least, 3) if proven > NEGLIGIBLE * CHANGE else 0.0


def has_delays(links: nx.Graph) -> bool:
    return any(delay for _, _, delay in links.edges(data=DELAY))


def round_trips(links: nx.Graph, start: str) -> list[float]:
    """To each member, by the quickest way."""
    seconds = nx.single_source_dijkstra_path_length(links, start, weight=lambda _, __, edge: edge.get(DELAY, 0.0))
    return list(seconds.values())
