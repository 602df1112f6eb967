"""The messages that wait for room in a link's window. They leave in order, a chunk at a time."""

from collections import Counter, deque
from collections.abc import Hashable


class Backlog:
    """A message's topic is its attempt, or its job. Those of one topic never overtake each other."""

    def __init__(self) -> None:
        self._messages: deque[tuple[Hashable, memoryview]] = deque()
        self._topics: Counter[Hashable] = Counter()
        self._sent = 0  # bytes, of the first message

    def __bool__(self) -> bool:
        return bool(self._messages)

    def __contains__(self, topic: Hashable) -> bool:
        return topic in self._topics

    def add(self, message: bytes, topic: Hashable) -> None:
        self._messages.append((topic, memoryview(message)))
        self._topics[topic] += 1

    def next_chunk(self, size: int) -> tuple[memoryview, bool]:
        """And whether it ends its message."""
        topic, message = self._messages[0]
        chunk = message[self._sent : self._sent + size]
        self._sent += len(chunk)
        if self._sent < len(message):
            return chunk, False

        self._messages.popleft()
        self._sent = 0
        self._topics[topic] -= 1
        if not self._topics[topic]:
            del self._topics[topic]
        return chunk, True

    def discard(self, topic: Hashable) -> bool:
        """Returns whether a part of one of its messages has left already."""
        if self._topics.pop(topic, None) is None:
            return False
        begun = self._sent > 0 and self._messages[0][0] == topic
        if begun:
            self._sent = 0
        self._messages = deque(entry for entry in self._messages if entry[0] != topic)
        return begun
