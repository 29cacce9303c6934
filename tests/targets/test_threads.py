"""No worker outlives the call that gave it its buffers."""

import ctypes
import signal
import threading
import time

import pytest

from patterned.targets.threads import side_by_side


@pytest.mark.parametrize("interrupts", [1, 5])
def test_workers_end_before_an_interrupt_gets_through(interrupts):
    main, running, all_started = threading.get_ident(), set(), threading.Barrier(2)

    def work(share, flag):
        running.add(share)
        all_started.wait()
        for _ in range(interrupts * share):
            signal.pthread_kill(main, signal.SIGINT)
            time.sleep(0.03)
        while not ctypes.c_int64.from_address(flag).value:
            time.sleep(0.01)
        time.sleep(0.03)
        running.remove(share)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            side_by_side(work, 2, 2, is_long=True)
        assert not running
    finally:
        signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("is_long", [False, True])
def test_a_workers_error_reaches_the_caller(is_long):
    with pytest.raises(ZeroDivisionError):
        side_by_side(lambda share, flag: 1 / share, 2, 2, is_long)
