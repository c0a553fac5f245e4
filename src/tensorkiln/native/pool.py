"""The thread pool, in the kernel language. Workers never enter Python.

A step's jobs are dealt out as one range per thread, so that a thread meets the same data from layer to
layer. A thread that runs out takes jobs from the far end of the others' ranges, so nobody waits for a
worker that is slow, asleep or, after a fork, gone. What a job computes never depends on who runs it.
"""

from .builder import Function, Module
from .types import I32, I64
from .values import Ptr, Val

MAX_THREADS = 256
MAX_JOBS = (1 << 27) - 1
STATE = "pool_state"

# Words of the state. Each group that is written at its own time has cache lines of its own.
_LINE = 16
_GENERATION, _KERNEL, _ARGUMENTS, _SCRATCH, _SCRATCH_STRIDE, _THREADS = range(6)
_DONE = _LINE
_BUSY, _STARTED, _SLEEPERS = range(2 * _LINE, 2 * _LINE + 3)
_MUTEX, _WAKE, _RANGES = 3 * _LINE, 4 * _LINE, 5 * _LINE
STATE_WORDS = _RANGES + MAX_THREADS * _LINE

# A range is one word: the next job, the end, and how many threads have scratch memory for this step.
_END_SHIFT, _THREADS_SHIFT = 27, 54
# A millisecond or two: longer than Python takes between two operations, or to replay a traced network.
_SPINS = 60_000
_SPINS_PER_YIELD = 1024


def _state(f: Function) -> Ptr:
    return f.global_words(STATE, STATE_WORDS)


def _relax(f: Function, spins: Val, patience: int = 0) -> None:
    f.pause()
    with f.when((spins & _SPINS_PER_YIELD - 1).eq(_SPINS_PER_YIELD - 1) & (spins >= patience)):
        f.call("sched_yield", I32)


def _define_work(module: Module) -> None:
    f = Function(module, "pool_work", 1)
    (thread,), state = f.parameters, _state(f)
    threads, finished = (state + _THREADS).atomic_load(), f.variable(0)
    with f.loop(0, threads) as turn:
        cell = state + ((thread + turn) % threads * _LINE + _RANGES)
        word = f.variable(cell.atomic_load())

        def bounds() -> tuple[Val, Val]:
            return word.get() & MAX_JOBS, word.get() >> _END_SHIFT & MAX_JOBS

        with f.while_(lambda: (bounds()[0] < bounds()[1]) & (thread < word.get() >> _THREADS_SHIFT)):
            (first, end), own = bounds(), turn.eq(0)
            with f.when(cell.compare_and_swap(word.get(), word.get() + own.select(1, -(1 << _END_SHIFT)))):
                # Read only now: a step cannot be replaced while one of its jobs is claimed.
                scratch = state[_SCRATCH] + thread * state[_SCRATCH_STRIDE]
                f.call_void(state[_KERNEL], state[_ARGUMENTS], own.select(first, end - 1), scratch)
                finished.set(finished.get() + 1)
            word.set(cell.atomic_load())
    with f.when(finished.get() > 0):
        (state + _DONE).atomic_add(finished.get())


def _define_worker(module: Module) -> None:
    f = Function(module, "pool_worker", 1, I64)
    (thread,), state = f.parameters, _state(f)
    with f.while_(lambda: thread > 0):
        seen = (state + _GENERATION).atomic_load()

        def idle() -> Val:
            return (state + _GENERATION).atomic_load().eq(seen)

        f.call_void("pool_work", thread)
        spins = f.variable((thread < (state + _THREADS).atomic_load()).select(0, _SPINS))
        with f.while_(lambda: idle() & (spins.get() < _SPINS)):
            _relax(f, spins.get())
            spins.set(spins.get() + 1)
        with f.when(idle()):
            f.call("pthread_mutex_lock", I32, state + _MUTEX)
            (state + _SLEEPERS).atomic_add(1)
            with f.while_(idle):
                f.call("pthread_cond_wait", I32, state + _WAKE, state + _MUTEX)
            (state + _SLEEPERS).atomic_add(-1)
            f.call("pthread_mutex_unlock", I32, state + _MUTEX)
    f.ret(0)


def _define_run(module: Module) -> None:
    f = Function(module, "pool_run", 6)
    (kernel, arguments, jobs, scratch, stride, threads), state = f.parameters, _state(f)

    def run_inline() -> None:
        with f.loop(0, jobs) as job:
            f.call_void(kernel, arguments, job, scratch)
        f.ret()

    with f.when((jobs < 2) | (threads < 2)):
        run_inline()
    with f.when(~(state + _BUSY).compare_and_swap(0, 1)):  # Another Python thread has the pool.
        run_inline()
    with f.loop(state[_STARTED] + 1, threads) as thread:
        # If the system refuses a thread, the others take its jobs.
        f.call("pthread_create", I32, f.local_array(I64, 1), 0, f.address_of("pool_worker"), thread)
        state[_STARTED] = thread
    state[_KERNEL], state[_ARGUMENTS], state[_SCRATCH], state[_SCRATCH_STRIDE] = (
        kernel,
        arguments,
        scratch,
        stride,
    )
    (state + _DONE).atomic_store(0)
    (state + _THREADS).atomic_store(threads)
    with f.loop(0, threads) as thread:
        first, end = ((jobs * share + threads - 1) // threads for share in (thread, thread + 1))
        (state + (thread * _LINE + _RANGES)).atomic_store(
            first | end << _END_SHIFT | threads << _THREADS_SHIFT
        )
    (state + _GENERATION).atomic_add(1)
    with f.when((state + _SLEEPERS).atomic_load() > 0):
        f.call("pthread_mutex_lock", I32, state + _MUTEX)
        f.call("pthread_cond_broadcast", I32, state + _WAKE)
        f.call("pthread_mutex_unlock", I32, state + _MUTEX)
    f.call_void("pool_work", 0)
    spins = f.variable(0)
    with f.while_(lambda: (state + _DONE).atomic_load() < jobs):
        # On a busy machine a yield costs a whole time slice, and most waits for a last job are short.
        _relax(f, spins.get(), _SPINS)
        spins.set(spins.get() + 1)
    (state + _BUSY).atomic_store(0)


def _define_reset(module: Module) -> None:
    f = Function(module, "pool_reset", 0)
    state = _state(f)
    with f.loop(0, STATE_WORDS) as word:
        state[word] = 0
    f.call("pthread_mutex_init", I32, state + _MUTEX, 0)
    f.call("pthread_cond_init", I32, state + _WAKE, 0)


def define(module: Module) -> None:
    """Adds `pool_run(kernel, arguments, jobs, scratch, scratch stride, threads)`, and `pool_reset()`,
    to be called first and again in the child of a fork."""
    for part in _define_work, _define_worker, _define_run, _define_reset:
        part(module)
