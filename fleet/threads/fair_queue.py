"""A pool's free connections, given out in the order in which they were asked for.

The standard queue lets a thread that returns one take it straight back. Among hundreds, some then wait for seconds.
"""

import threading
from collections import deque
from queue import Empty, Full
from typing import Any


class FairQueue:
    """What redis-py's and kombu's pools use of a `LifoQueue`. It is no subclass, since gevent replaces that class."""

    def __init__(self, maxsize: int = 0) -> None:
        self.maxsize = maxsize
        self.mutex = threading.Lock()
        self.queue: deque[Any] = deque()
        self._line: deque[tuple[list[Any], threading.Lock]] = deque()

    def put_nowait(self, item: Any) -> None:
        with self.mutex:
            if self._line:
                hand, served = self._line.popleft()
                hand.append(item)
                served.release()
            elif 0 < self.maxsize <= len(self.queue):
                raise Full
            else:
                self.queue.append(item)

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        hand, served = place = list[Any](), threading.Lock()
        served.acquire()
        with self.mutex:
            if self.queue:
                return self.queue.pop()
            self._line.append(place)
        try:
            if not served.acquire(timeout=0 if not block else -1 if timeout is None else timeout):
                raise Empty
        except BaseException:  # a signal's handler may raise too
            with self.mutex:
                if not hand:
                    self._line.remove(place)
            if hand:
                self.put_nowait(hand[0])
            raise
        return hand[0]

    def get_nowait(self) -> Any:
        return self.get(block=False)
