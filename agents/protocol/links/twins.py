"""Two processes that run as one site. The later has the higher epochs, so every link goes to that one.

A peer answers each frame of the earlier with a notice. That process then stands by: it goes on greeting its neighbours,
so that it takes over if the later one stops, but it opens no other link, on which it would pass for the site.
"""

import logging
import math
import struct

from peerfuse.agents.protocol.links.link import Body, Link

log = logging.getLogger("peerfuse")
NOTICE = struct.Struct("<Q")  # the later process's epoch. It is shorter than a header, so older versions ignore it
REMEMBERED = 2  # time-outs, for which a sign of a twin counts
STANDING_BY = "another process runs as this site, and was started later"


class Twins:
    def __init__(self) -> None:
        self._seen_until: dict[str, float] = {}  # by peer
        self._standing_by_until = -math.inf

    def of_peers(self, now: float) -> tuple[str, ...]:
        """Those that two processes run as."""
        return tuple(sorted(peer for peer, until in self._seen_until.items() if now < until))

    def stands_by(self, now: float) -> bool:
        return now < self._standing_by_until

    def notice_for(self, peer: str, link: Link, frame: Body, now: float) -> bytes | None:
        """None unless the frame is from an earlier process than the link's."""
        if not link.is_outdated(frame):
            return None
        if now > link.up_at + link.timeout:  # so it is not the last word of one that has been restarted
            if now >= self._seen_until.get(peer, -math.inf):
                log.warning("two processes run as %s; the earlier is ignored, and should be stopped", peer)
            self._seen_until[peer] = now + REMEMBERED * link.timeout
        return NOTICE.pack(link.their_epoch)

    def is_notice(self, link: Link, frame: Body, now: float) -> bool:
        """Whether the frame says that this is the earlier process."""
        if len(frame) != NOTICE.size or NOTICE.unpack(frame)[0] <= link.epoch:
            return False
        if not self.stands_by(now):
            log.error("%s; this one stands by. Stop one of the two", STANDING_BY)
        self._standing_by_until = now + REMEMBERED * link.timeout
        return True
