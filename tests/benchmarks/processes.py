"""Running a job in another process: to start afresh, to read its peak memory, or to stop it at a limit."""

import multiprocessing
import resource
import signal
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

LIMIT_GIB = 8


class NoAnswer(Exception):
    """The message says why, in words that fit a table."""


def _set_up():
    torch.set_num_threads(1)
    torch.manual_seed(0)


def in_new_process(function, *arguments):
    """The result of a call in a new interpreter, on one thread."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _set_up) as pool:
        return pool.submit(function, *arguments).result()


def peak_bytes():
    """This process's own peak memory. That of `getrusage` would start from its parent's."""
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def restart_clock():
    """Within `within_limits`, allow the whole time again from now on."""
    _, seconds = signal.getitimer(signal.ITIMER_REAL)
    signal.setitimer(signal.ITIMER_REAL, seconds, seconds)


def _answer(function, seconds, pipe):
    signal.setitimer(signal.ITIMER_REAL, seconds, seconds)  # its signal ends the process, even in compiled code
    resource.setrlimit(resource.RLIMIT_DATA, (LIMIT_GIB * 2**30,) * 2)
    warnings.simplefilter("ignore")
    try:
        pipe.send(function())
    except Exception as error:
        # torch and C++ libraries report a failed allocation under other types.
        full = isinstance(error, MemoryError) or "alloc" in str(error)
        pipe.send(NoAnswer(f"over {LIMIT_GIB} GiB" if full else f"raises {type(error).__name__}"))


def within_limits(function, seconds):
    """The result of a call in a copy of this process. Raises NoAnswer if it fails, or takes too much time or memory."""
    receive, send = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=_answer, args=(function, seconds, send))
    child.start()
    send.close()
    try:
        answer = receive.recv()
    except EOFError:
        child.join()
        answer = NoAnswer(f"over {seconds:.0f} s" if child.exitcode == -signal.SIGALRM else "crashes")
    finally:
        child.kill()
        child.join()
    if isinstance(answer, NoAnswer):
        raise answer
    return answer
