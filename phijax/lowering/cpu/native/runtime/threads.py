"""Shares the tasks of a launch among XLA's threads."""

from collections.abc import Callable

from phijax.core.threads import MAX_THREADS
from phijax.lowering.cpu.native.ir.builder import Module, call, current, emit, statement
from phijax.lowering.cpu.native.ir.control import Var, branch, loop, loop_while, when
from phijax.lowering.cpu.native.ir.values import Bool, Int, as_int, clamp, minimum
from phijax.lowering.cpu.native.runtime.addresses import (
    address_of,
    as_pointer,
    atomic,
    call_c,
    observe,
    read,
    structure,
    write,
)
from phijax.lowering.cpu.native.runtime.ffi import Frame, context_of, succeeds

# A job is what the threads of one call share. Whoever lets go of it last frees it. Each counter
# has a cache line of its own; from `_NEXT` on there is one for each thread.
_LINE = 64
_USERS, _PARAMETERS, _BASES, _BODY, _TASKS, _THREADS, _FAULT = range(0, 56, 8)
_DONE, _NEXT = _LINE, 2 * _LINE

# A helper thread has a mailbox, which holds one of these or the address of a job.
_ABSENT, _PRESENT = 0, 1
# Waking a thread takes longer than many a layer, so a helper stays for about 0.1 ms after a job.
_LINGER_ROUNDS, _PAUSES_PER_ROUND = 24, 256


def emit_threads(module: Module) -> None:
    size = MAX_THREADS * _LINE
    module.definitions["mailboxes"] = (
        f"@mailboxes = internal global [{size} x i8] zeroinitializer, align 64"
    )
    with module.function("phijax_work", ["i64", "i64"]) as arguments:
        _work(*map(Int, arguments))
    with module.function("phijax_help", ["i64"]) as (thread,):
        _help(Int(thread))
    with module.function("phijax_run", ["i64"] * 4, "i64") as arguments:
        statement(f"ret i64 {_run(*map(Int, arguments)).name}")


def _run(frame: Int, body: Int, parameters: Int, bases: Int) -> Int:
    """Runs the tasks, and gives the fault of one, or 0.

    The caller takes tasks too, and waits only for those that others have begun. So a pool that is
    busy slows it down, and cannot block it.
    """
    tasks, threads = read(parameters + 8 * Frame.TASKS), Var(1)
    wanted = minimum(tasks, read(parameters + 8 * Frame.THREADS))
    with when(wanted > 1):
        answer = structure(1)
        succeeds(frame, "ThreadPool_NumThreads", context_of(frame), answer)
        threads.value = clamp(read(answer), 1, wanted)
    count, fault = threads.value, Var(0)
    job = call_c("malloc", _NEXT + count * _LINE)
    for has_memory in branch(job.differs(0)):
        if not has_memory:
            fault.value = as_int(1)
            continue
        write(job, count, parameters, bases, body, tasks, count, 0)
        write(job + _DONE, 0)
        for thread in loop(count):
            write(job + _NEXT + thread * _LINE, thread * tasks // count)
        for thread in loop(1, count):
            _post(frame, job, thread)
        call("void", "phijax_work", ("i64", job.name), ("i64", "0"))
        for _ in loop_while(lambda: observe(job + _DONE) < tasks):
            _wait(lambda: observe(job + _DONE) < tasks)
        fault.value = read(job + _FAULT)
        _release(job)
    return fault.value


def _work(job: Int, thread: Int) -> None:
    """A thread starts with its own run of tasks, whose data it had in the layer before as well."""
    tasks, count, done = read(job + _TASKS), read(job + _THREADS), Var(0)
    for turn in loop(count):
        owner = (thread + turn) % count
        counter, end = job + _NEXT + owner * _LINE, (owner + 1) * tasks // count
        task = Var(atomic("add", counter, 1))
        for _ in loop_while(lambda: task.value < end):
            given = read(job + _PARAMETERS), read(job + _BASES), task.value, thread
            arguments = ", ".join(f"i64 {x.name}" for x in given)
            fault = as_pointer(job + _FAULT)
            statement(f"call void {as_pointer(read(job + _BODY))}({arguments}, ptr {fault})")
            done.value += 1
            task.value = atomic("add", counter, 1)
    atomic("add", job + _DONE, done.value)


def _post(frame: Int, job: Int, thread: Int) -> None:
    """Hands a job to a helper, in place of any that it has not looked at yet."""
    before = atomic("xchg", _mailbox(thread), job)
    _discard(before)
    with when(before.equals(_ABSENT)):
        arguments = context_of(frame), address_of("@phijax_help"), thread
        with when(~succeeds(frame, "ThreadPool_Schedule", *arguments)):
            _discard(atomic("xchg", _mailbox(thread), _ABSENT))


def _help(thread: Int) -> None:
    mailbox, idle_rounds, stays = _mailbox(thread), Var(0), Var(Bool("true"))
    for _ in loop_while(lambda: stays.value):
        for has_job in branch(observe(mailbox) > _PRESENT):
            if has_job:
                job = atomic("xchg", mailbox, _PRESENT)
                call("void", "phijax_work", ("i64", job.name), ("i64", thread.name))
                _release(job)
                idle_rounds.value = as_int(0)
            else:
                _wait(lambda: observe(mailbox) <= _PRESENT)
                idle_rounds.value += 1
        with when(idle_rounds.value >= _LINGER_ROUNDS):
            swap = f"ptr {as_pointer(mailbox)}, i64 {_PRESENT}, i64 {_ABSENT} acq_rel acquire"
            stays.value = ~Bool(emit(f"extractvalue {{i64, i1}} {emit(f'cmpxchg {swap}')}, 1"))


def _wait(is_waiting: Callable[[], Bool]) -> None:
    """Spins for some microseconds, and then offers the core to the thread that is waited for."""
    pauses = Var(0)
    for _ in loop_while(lambda: is_waiting() & (pauses.value < _PAUSES_PER_ROUND)):
        if current().module.target.is_x86:
            call("void", "llvm.x86.sse2.pause")
        else:
            call("void", "llvm.aarch64.isb", ("i32", "15"))
        pauses.value += 1
    with when(is_waiting()):
        call("i32", "sched_yield")


def _mailbox(thread: Int) -> Int:
    return address_of("@mailboxes") + thread * _LINE


def _discard(mail: Int) -> None:
    with when(mail > _PRESENT):
        _release(mail)


def _release(job: Int) -> None:
    with when(atomic("add", job + _USERS, -1).equals(1)):
        call("void", "free", ("i64", job.name))
