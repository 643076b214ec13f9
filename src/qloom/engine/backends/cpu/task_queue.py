"""A lock-free queue of the shards of one task, which threads claim without the GIL.

A task is a C function of (the address of its arguments, a shard's index), and a number of shards.
"""

from enum import IntEnum
from typing import Any

from qloom.engine.backends.cpu import atomics
from qloom.engine.backends.cpu.atomics import atomic_add, atomic_load, get_address
from qloom.engine.backends.cpu.simd import advance, get_pointer


class Slot(IntEnum):
    """Offsets in the queue, an int64 array. Each counter has its own cache line."""

    UNCLAIMED, UNFINISHED, BACK, FUNCTION, ARGUMENTS, END = 0, 16, 32, 48, 49, 64


def submit_task(queue: Any, function: int, arguments: Any, n_shards: int) -> None:
    """Queue a task. The caller must keep its memory alive until the task is finished."""
    slots = get_pointer(queue)
    advance(slots, Slot.FUNCTION)[0] = function
    advance(slots, Slot.ARGUMENTS)[0] = get_address(get_pointer(arguments))
    advance(slots, Slot.UNFINISHED)[0] = advance(slots, Slot.BACK)[0] = n_shards
    atomic_add(advance(slots, Slot.UNCLAIMED), n_shards)


def run_worker(queue: Any, is_caller: bool) -> bool:
    """Claim and run shards.

    A worker then spins for the next task, since waking a thread takes longer than a small batch.
    The task's one caller spins until the workers finish instead, and returns whether they did.
    """
    slots, n_spins, front = get_pointer(queue), 0, 0
    unclaimed, unfinished = advance(slots, Slot.UNCLAIMED), advance(slots, Slot.UNFINISHED)
    while n_spins < atomics.SPIN_COUNT or atomic_load(unclaimed):
        n_left = atomic_load(unclaimed)
        if n_left and atomics.compare_and_swap(unclaimed, n_left, n_left - 1):
            function, arguments = advance(slots, Slot.FUNCTION), advance(slots, Slot.ARGUMENTS)
            # From opposite ends, so that neighboring shards tend to share a core's cache.
            index = front if is_caller else atomic_add(advance(slots, Slot.BACK), -1) - 1
            atomics.call_function(function[0], arguments[0], index)
            atomic_add(unfinished, -1)
            n_spins, front = 0, front + 1
        elif is_caller and not atomic_load(unfinished):
            return True
        else:
            n_spins += 1
            atomics.pause()
    return False
