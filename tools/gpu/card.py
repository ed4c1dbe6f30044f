"""The memory of NVIDIA cards: how much is held, and holding some as another program would."""

import ctypes
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, TypeVar

from tools.checks import run

T = TypeVar("T")
MIB, GIB = 1 << 20, 1 << 30


def card_bytes() -> int:
    """What all programs hold on the cards, since a container hides which process it is."""
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return sum(map(int, run(*query).split())) << 20


def peak_card_bytes(work: Callable[..., T], *arguments: Any) -> tuple[T, int]:
    with ThreadPoolExecutor(1) as pool:
        result, peak = pool.submit(work, *arguments), card_bytes()
        while not result.done():
            time.sleep(0.1)
            peak = max(peak, card_bytes())
    return result.result(), peak


class OtherProgram:
    """Holds memory of the first card, as a game or a desktop would."""

    PIECE = 64 * MIB

    def __enter__(self) -> Self:
        self.driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_size_t()
        self.driver.cuInit(0)
        if self.driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0):
            raise OSError("cannot open the card")
        self.driver.cuCtxSetCurrent(context)
        self.buffers: list[ctypes.c_size_t] = []
        self.free_at_first = self.free_bytes()
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
        self.driver.cuDevicePrimaryCtxRelease_v2(0)

    def free_bytes(self) -> int:
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        self.driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
        return free.value

    def allocate(self, size: int) -> bool:
        address = ctypes.c_size_t()
        if self.driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(size)):
            return False
        self.buffers.append(address)
        return True

    def release(self) -> None:
        while self.buffers:
            self.driver.cuMemFree_v2(self.buffers.pop())

    def leave(self, spare: int) -> None:
        """Takes all but `spare` bytes, once an ended process has given back its own."""
        self.release()
        deadline = time.monotonic() + 5
        while self.free_bytes() < self.free_at_first - self.PIECE and time.monotonic() < deadline:
            time.sleep(0.05)
        if self.free_bytes() <= spare or not self.allocate(self.free_bytes() - spare):
            raise OSError("cannot fill the card")

    def take(self, more: int, gives_up: Callable[[], bool]) -> int:
        """Piece by piece, and tries again while the card is full. Returns how much it got."""
        taken = 0
        while taken < more and not gives_up():
            if self.allocate(self.PIECE):
                taken += self.PIECE
            else:
                time.sleep(0.02)
        return taken
