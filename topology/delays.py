"""Links' round trips, as agents tell each other of them. They change seldom, so that trees don't flap."""

import networkx as nx

NEGLIGIBLE = 0.01  # seconds. A shorter round trip counts as none: it tells more of the processor than of the link
CHANGE = 1.5  # the factor by which a round trip must move before that is told
DELAY = "delay"  # the attribute of a graph's edge, in seconds


def to_tell(measured: float, told: float) -> float:
    """The round trip that an agent's record should now give for a link."""
    if told / CHANGE <= measured <= max(told, NEGLIGIBLE) * CHANGE:
        return told
    return round(measured, 3) if measured > NEGLIGIBLE * CHANGE else 0.0


def has_delays(links: nx.Graph) -> bool:
    return any(delay for _, _, delay in links.edges(data=DELAY))


def round_trips(links: nx.Graph, start: str) -> list[float]:
    """To each member, by the quickest way."""
    seconds = nx.single_source_dijkstra_path_length(links, start, weight=lambda _, __, edge: edge.get(DELAY, 0.0))
    return list(seconds.values())
