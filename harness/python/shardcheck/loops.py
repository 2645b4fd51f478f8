"""Makes a trainer's `step` of a framework that owns its loop."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable
from typing import Any

import torch


class PausedLoop:
    """Runs `loop` in a thread, which gets to its next `pause` at each `advance`.

    Only one of the two threads runs at a time.
    """

    def __init__(self, loop: Callable[[], Any]) -> None:
        self._turn = threading.Semaphore(0)
        self._outcomes: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
        # Each thread has a current GPU of its own.
        gpu = torch.cuda.current_device() if torch.cuda.is_initialized() else -1
        threading.Thread(target=self._run, args=(loop, gpu), daemon=True).start()

    def _run(self, loop: Callable[[], Any], gpu: int) -> None:
        self._turn.acquire()
        ending: BaseException = RuntimeError("the loop has ended; give it more steps")
        try:
            if gpu >= 0:
                torch.cuda.set_device(gpu)
            loop()
        except BaseException as error:
            ending = error
        while True:
            self._outcomes.put((None, ending))
            self._turn.acquire()

    def pause(self, value: Any = None) -> None:
        """Call it in the loop, from a callback. `advance` then returns `value`."""
        self._outcomes.put((value, None))
        self._turn.acquire()

    def advance(self) -> Any:
        """Raises what the loop raises."""
        self._turn.release()
        value, error = self._outcomes.get()
        if error is not None:
            raise error
        return value
