"""The workspace allocator."""

from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from qloom.engine.codegen.assembler import assign_addresses, find_lifetimes
from qloom.engine.codegen.emitter import Buffer, View
from qloom.engine.codegen.opcodes import Opcode


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from([3, 8, 16]), min_size=8, max_size=8),
    st.lists(st.lists(st.integers(0, 7), min_size=1, max_size=2), min_size=4, max_size=16),
    st.data(),
)
def test_allocator_never_overlaps_live_buffers(sizes, uses, data):
    buffers = [Buffer(size, per_sample=True) for size in sizes]
    code = [(Opcode.FILL_ZERO, buffers[use[0]], View(buffers[use[-1]], 1)) for use in uses]
    boundaries = st.lists(st.integers(0, len(code)), min_size=4, max_size=4)
    tile_start, body_start, body_end, tile_end = sorted(data.draw(boundaries))
    code.insert(body_end, (Opcode.REPEAT, 2, body_end - body_start))
    tile_loop, io_buffer = range(tile_start, tile_end + 1), buffers[0]
    lifetimes = find_lifetimes(code, tile_loop, [io_buffer])
    size = assign_addresses(lifetimes, 5, alignment=8)

    # Run both loops twice. An instruction defines a buffer if it is the first that names it.
    tile = [*range(tile_start, body_end), *range(body_start, tile_end + 1)]
    trace = [*range(tile_start), *tile, *tile, *range(tile_end + 1, len(code))]
    live = {buffer: set() for buffer in lifetimes} | {io_buffer: {*range(len(trace))}}
    defining_index, defined_at = {}, {}
    for time, index in enumerate(trace):
        if code[index][0] is not Opcode.REPEAT:
            for buffer in (code[index][1], code[index][2].buffer):
                if defining_index.setdefault(buffer, index) == index:
                    defined_at[buffer] = time
                live[buffer].update(range(defined_at[buffer], time + 1))
    for a, b in combinations(live, 2):
        is_disjoint = a.address + a.size <= b.address or b.address + b.size <= a.address
        assert is_disjoint or not live[a] & live[b]
    assert all(b.address % 8 == 0 and 5 <= b.address <= size - b.size for b in live)


def test_allocator_reuses_dead_buffers():
    code = [(Opcode.FILL_ZERO, Buffer(8, per_sample=True), 8) for _ in range(5)]
    assert assign_addresses(find_lifetimes(code, range(5), []), 0, alignment=8) == 8
