"""Handlers see the guest's state, run counted, and cannot lose the count."""

import errno
import signal
import threading
import time

from tests.emulator.support import (
    ROUNDS,
    assert_refused,
    assert_whole,
    growth,
    isolated,
    measure,
    only_x86,
    open_counter,
    run,
)


@isolated
def test_a_fault_handler_reads_and_sets_the_guests_pc(native, names):
    native.handle_faults()
    result, reading = measure(native.fault_often, 3, names=names)
    assert result == 42
    assert not reading.failures


@isolated
def test_so_does_one_that_is_set_while_counting(native):
    assert measure(lambda: native.handle_faults() or native.fault_often(3))[0] == 42


@isolated
def test_every_fault_costs_the_same_in_each_kind_of_translation(native):
    native.handle_faults()
    plain, modelled = (
        growth(native.fault_often, names)["instructions"]
        for names in (["instructions"], ["instructions", "cycles"])
    )
    assert plain == modelled == int(plain) > 10


@isolated
def test_the_guest_sees_its_own_handler_during_and_after(native):
    native.handle_faults()
    assert measure(native.is_own_handler)[0] == 1
    assert native.is_own_handler() == 1


@only_x86
@isolated
def test_a_handler_sees_borrowed_registers_and_the_address_after_a_trap(native, names):
    assert measure(native.registers_at_fault, names=names)[0] == 42
    assert measure(native.registers_at_fault, 1, names=names)[0] == 42
    assert measure(native.address_at_trap, names=names)[0] == 42


@isolated
def test_work_in_a_handler_is_counted(native, names):
    assert_whole(measure(native.work_in_handler, ROUNDS, names=names)[1])


@isolated
def test_work_after_a_jump_out_of_a_fault_handler_is_counted(native, names):
    assert_whole(measure(native.jump_from_fault, ROUNDS, names=names)[1])


@isolated
def test_work_after_jumps_out_of_timer_handlers_is_counted(native, names):
    assert_whole(measure(native.jump_from_timer, ROUNDS, 10, names=names)[1], slack=100)


@isolated
def test_an_escape_through_a_handler_that_was_never_seen_gives_no_count(native):
    """A thread that is not followed sets the handler, after counting has begun."""
    go, done = threading.Event(), threading.Event()
    threading.Thread(target=lambda: (go.wait(), native.handle_by_jumping(), done.set())).start()
    counter = open_counter()
    _, reading = run(counter, lambda: (go.set(), done.wait(), native.jump_from_raise(ROUNDS)))
    assert_refused(reading, "signal handler jumped out")
    assert_whole(run(counter, native.spin, ROUNDS)[1])


@isolated
def test_a_storm_of_signals_changes_no_result(native, names):
    wrong, reading = measure(native.compute_in_storm, 3000, names=names)
    assert wrong == 0
    assert not reading.failures


@isolated
def test_nested_handlers_share_the_alternate_stack(native):
    result, reading = measure(native.nest_on_alternate_stack)
    assert result == 0
    assert not reading.failures


@isolated
def test_a_signal_still_interrupts_a_sleep(native, names):
    assert measure(native.interrupt_sleep, names=names)[0] == errno.EINTR


@isolated
def test_a_waiting_thread_can_be_cancelled(native, names):
    cleaned, reading = measure(native.cancel_thread, names=names)
    assert cleaned == 1
    assert not reading.failures


@isolated
def test_keyboard_interrupts_at_any_moment_leave_the_counter_usable(native):
    counter = open_counter()

    # Python 3.13.0 leaves the jump back of a `while` outside the `try` around it.
    def switch():
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            counter.enable()
            counter.disable()

    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for attempt in range(2000):
        try:
            signal.setitimer(signal.ITIMER_REAL, (1 + attempt % 100) / 1e6)
            switch()
        except KeyboardInterrupt:
            counter.disable()
        assert not counter.read().failures
    assert_whole(run(counter, native.spin, ROUNDS)[1])
