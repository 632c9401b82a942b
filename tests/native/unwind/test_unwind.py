"""The unwinder on live stacks, against glibc's backtrace()."""

import itertools
import platform

import pytest

BUILDS = {
    "default": (),
    "frame-pointers": ("-fno-omit-frame-pointer",),
    "static": ("-static",),  # Has no .eh_frame_hdr.
}


def look(builder, situation, flags=()):
    program = builder.program("self_unwind.c", "own_process.c", "kernels.S", flags=flags)
    looks = builder.json_lines(program, situation)
    assert looks
    return looks


def addresses(stack):
    return [pc for pc, _, _, _ in stack["frames"]]


def true_addresses(one):
    return one["backtrace"][one["backtrace"].index(one["pc"]) :]


def assert_whole(one, which="sampled"):
    assert addresses(one[which]) == true_addresses(one)
    assert one[which]["end"] == "root"


def assert_true_as_far_as_it_goes(one, which):
    found, truth = addresses(one[which]), true_addresses(one)
    assert found == truth[: len(found)]
    assert one[which]["end"] == ("root" if found == truth else "cut")


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize(
    "situation", ["through_libc", "in_thread", "over_stale_frames", "call_realigned", "ends_in_a_call"]
)
def test_compiled_code_unwinds_to_its_root(builder, situation, build):
    for one in look(builder, situation, BUILDS[build]):
        assert_whole(one)
        assert_true_as_far_as_it_goes(one, "blocked")


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize("situation", ["through_libc", "in_thread", "over_stale_frames"])
def test_a_blocked_thread_needs_only_its_pc_and_sp(builder, situation, build):
    for one in look(builder, situation, BUILDS[build]):
        assert_whole(one, "blocked")


def test_frames_tile_the_stack(builder):
    frames = look(builder, "through_libc")[0]["sampled"]["frames"]
    assert [is_return for _, _, _, is_return in frames] == [0] + [1] * (len(frames) - 1)
    for (_, sp, cfa, _), (_, caller_sp, _, _) in itertools.pairwise(frames):
        assert sp < cfa == caller_sp


@pytest.mark.parametrize("situation", ["in_handler", "on_signal_stack"])
def test_unwinding_crosses_a_signal_frame(builder, situation):
    for one in look(builder, situation):
        assert addresses(one["sampled"])[1:] == one["backtrace"][1:]
        assert one["sampled"]["end"] == "root"
        interrupted = [pc for pc, _, _, is_return in one["sampled"]["frames"][1:] if not is_return]
        assert interrupted == [one["pc"]]


@pytest.mark.parametrize(
    "kernel", ["realigning_kernel", "pivoting_kernel", "misdescribed_kernel", "framed_kernel", "in_jit_code"]
)
def test_hand_written_code_unwinds_without_a_true_table(builder, kernel):
    for one in look(builder, kernel):
        assert_whole(one)
        assert_true_as_far_as_it_goes(one, "blocked")


def test_a_caller_is_never_invented(builder):
    (one,) = look(builder, "hopeless_kernel")
    assert addresses(one["sampled"]) == [one["pc"]]
    assert one["sampled"]["end"] == "cut"


def test_the_depth_limit_is_told_from_a_cut(builder):
    (one,) = look(builder, "too_deep")
    assert addresses(one["sampled"]) == true_addresses(one)[:100]
    assert one["sampled"]["end"] == "limit"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs the trap flag")
@pytest.mark.parametrize("build", BUILDS)
def test_every_instruction_unwinds(host, build):
    looks = look(host, "single_step", BUILDS[build])
    assert len(looks) > 1000
    for one in looks:
        # A static PLT has no table, so there backtrace() itself gives up.
        if len(true_addresses(one)) == 1:
            assert addresses(one["sampled"])[-3:] == true_addresses(looks[0])[-3:]
            continue
        assert_whole(one)
        assert_true_as_far_as_it_goes(one, "blocked")


@pytest.mark.heavy
def test_signed_return_addresses_are_stripped(aarch64):
    for one in look(aarch64, "through_libc", ("-mbranch-protection=pac-ret+leaf",)):
        assert_whole(one)
