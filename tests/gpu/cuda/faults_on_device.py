"""A planted fault for each checker, and its mended form. test_cuda.py runs this file."""

import pytest
import torch
from gpu.cuda.extensions import HERE, launched

X = torch.arange(1.0, 65)
IN_BLOCK = "a race between the threads of a block on"
PLANTED = {
    "past_global": r"reads out of bounds of x at {}: thread \(63, 0, 0\) of block \(0, 0, 0\) reads offset 64",
    "past_shared": r"reads out of bounds of the shared array tile at {}: thread \(63, 0, 0\) .* at byte 256",
    "past_dynamic_shared": "writes out of bounds of the shared array dynamic at {}",
    "past_local": "reads out of bounds of a thread's local arrays at {}",
    "misaligned": "reads x at a misaligned address at {}: .* not aligned to 16 bytes",
    "unwritten_shared": r"nothing wrote through the shared array tile at {}: in thread \(0, 0, 0\)",
    "unwritten_local": r"nothing wrote through a thread's local arrays at {}: in thread \(6, 0, 0\)",
    "race_of_warps": IN_BLOCK + r" the shared array tile at {}: .* and thread \(63, 0, 0\) writes it .* `__syncthreads",
    "race_in_a_warp": IN_BLOCK + " the shared array tile at {}",
    "overwritten_too_soon": IN_BLOCK + " the shared array tile at {}: .* reads it at",
    "colliding_stores": IN_BLOCK + " y at {}: .* another value",
    "race_of_blocks": r"a race between blocks on y at {}: .* block \(1, 0, 0\)",
    "read_before_atomics_end": IN_BLOCK + " the shared array count at {}",
    "skipped_barrier": "a barrier that not all of its threads reach at {}",
    "skipped_shuffle": "a warp-wide operation that not all of its threads reach at {}",
    "shuffle_from_nobody": r"a shuffle from a thread that takes no part at {}: in thread \(62, 0, 0\)",
    "copy_not_awaited": "a copy has yet to fill at {}",
    "asserting": "breaks its own assumption at {}",
    "endless": "never leaves its loop at {}",
}


def run(kernel, how):
    blocks = 2 if kernel == "race_of_blocks" else 1
    return launched("faults", kernel, X, how=how, blocks=blocks, threads=64 // blocks, shared=256, timeout=8)


@pytest.mark.parametrize("kernel", PLANTED)
def test_a_fault_is_named_with_its_line_and_the_mended_form_passes(kernel):
    assert torch.equal(run(kernel, 0), X)
    lines = (HERE / "faults.cu").read_text().splitlines()
    line = next(number for number, text in enumerate(lines, 1) if text.endswith(f"// {kernel}"))
    with pytest.raises(AssertionError, match=f"{kernel} .*" + PLANTED[kernel].format(f"faults.cu:{line}")):
        run(kernel, 1)


@pytest.mark.parametrize(
    ("sizes", "reason"),
    [({"threads": 1025}, "its block is"), ({"blocks": 0}, "its grid is"), ({"shared": 49153}, "it needs 49,153 bytes")],
)
def test_a_launch_that_a_gpu_refuses_is_a_fault_though_the_host_never_asks(sizes, reason):
    assert torch.equal(launched("faults", "copy", X, threads=1024, shared=49152), X)
    with pytest.raises(AssertionError, match=rf"a GPU refuses the launch of copy at faults.cu:\d+: {reason}"):
        launched("faults", "copy", X, **sizes)


def test_an_instruction_that_is_not_simulated_is_named_once_it_is_reached():
    assert torch.equal(run("unknown_instruction", 0), X)
    with pytest.raises(NotImplementedError, match=r"wgmma\.fence\.sync\.aligned is not simulated, at faults.cu"):
        run("unknown_instruction", 1)
