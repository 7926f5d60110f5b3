"""The code that calls kernels tile by tile, and that shares the tiles among threads.

It is the same for every step, and reads what to do from the arrays in ``words.py``.
A job's tasks are independent, and each does the same whichever thread takes it, so results do not
depend on timing or on how many threads came.
"""

from dataclasses import dataclass

from tensoralg.kernels.cpu import vectors
from tensoralg.kernels.cpu.python_objects import DATA_AT, ITEMS_AT
from tensoralg.kernels.cpu.vectors import HostBuilder, argument, word
from tensoralg.kernels.cpu.words import (
    AREA_HEADER_BYTES,
    CALL_WORDS,
    FRAME_BYTES,
    MAILBOX_WORDS,
    Area,
    Frame,
    Job,
    Loan,
    Mailbox,
    Pool,
    Submission,
    Turn,
)
from tensoralg.kernels.ir import Buffer, Kernel
from tensoralg.kernels.values import INT64, Value, select

_EVERY_TILE = 1 << 61
_IDLE, _ASLEEP, _POSTED, _RUNNING = range(4)

_FOREVER = 2**62
# A worker looks for a job this often, and then lets other threads run. That takes about 0.7 us.
_LOOKS, _ROUNDS_AWAKE = 32, 400


@dataclass(frozen=True)
class Work:
    """Takes an area, and runs tasks until none is left: first its own share, then the others'.

    A worker has the caller's floating-point mode only for that time, since it may be BLAS's.
    """

    def build(self) -> Kernel:
        kernel = HostBuilder()
        area = kernel.parameters(INT64)
        frame = kernel.at(kernel.load(area, Area.FRAME))
        submission, job = (kernel.at(kernel.load(frame, x)) for x in (Frame.SUBMISSION, Frame.JOB))
        team, areas = kernel.load(frame, Frame.TEAM), kernel.load(frame, Frame.AREAS)
        number, area_bytes = (
            kernel.load(area, Area.NUMBER),
            kernel.load(submission, Submission.AREA_BYTES),
        )
        address = kernel.let(areas + number * area_bytes)
        pool_address = kernel.load(submission, Submission.POOL)
        pool, own_mode = kernel.at(pool_address), address + 8 * Area.OWN_MODE
        with kernel.when(number > 0):
            kernel.call(kernel.load(pool, Pool.GET_MODE), own_mode)
            kernel.call(kernel.load(pool, Pool.SET_MODE), pool_address + 8 * Pool.CALLERS_MODE)
        scalars = kernel.at(kernel.load(frame, Frame.SCALARS))
        with kernel.loop(kernel.load(submission, Submission.SCALAR_WORDS)) as i:
            kernel.store(
                area, i + (Area.PARAMETERS + vectors.SCALARS_AT // 8), kernel.load(scalars, i)
            )
        fields = kernel.words(job, len(Job))
        with kernel.loop(fields[Job.END], fields[Job.TEMPORARIES]) as i:
            buffer = i - fields[Job.TEMPORARIES] + fields[Job.TENSORS] + Area.BUFFERS
            kernel.store(area, buffer, address + AREA_HEADER_BYTES + kernel.load(job, i))

        splits, sweeps = fields[Job.SPLITS], fields[Job.SWEEPS]
        stale = kernel.variable(word(-1), "stale")
        with kernel.loop(number + team, number, hint="turn") as turn:
            owner = kernel.let(turn % team)
            counter = kernel.at(areas + owner * area_bytes + 8 * Area.NEXT_TASK)
            with kernel.loop(word(_FOREVER)):
                task = kernel.atomic("add", counter, 1)
                kernel.leave_if(task >= fields[Job.TASKS] * (owner + 1) // team)
                split, origin = kernel.let(task % splits), task // splits * sweeps
                first, stop = (kernel.let(origin + (split + i) * sweeps // splits) for i in (0, 1))
                with kernel.loop(stop, first, hint="tile") as tile:
                    variant, moved = _locate(kernel, frame, job, fields, tile, split)
                    edges = (tile.equals(first), (tile + 1).equals(stop))
                    _call_kernels(kernel, job, fields, address, variant, moved | stale, edges)
                    kernel.assign(stale, 0)
        with kernel.when(number > 0):
            kernel.call(kernel.load(pool, Pool.SET_MODE), own_mode)
        return kernel.finished("work")


def _locate(
    kernel: HostBuilder, frame: Buffer, job: Buffer, fields: list[Value], tile: Value, split: Value
) -> tuple[Value, Value]:
    """Aim the tensors at a tile. Gives its variant, and a bit for each loop that has moved."""
    area, tensors = kernel.parameters(INT64), fields[Job.TENSORS]
    buffers = kernel.advance(area, Area.BUFFERS)
    with kernel.loop(tensors) as i:
        shift = select((i + 1).equals(tensors), split * fields[Job.SPLIT_BYTES], 0)
        kernel.store(buffers, i, kernel.load(frame, i + Frame.TENSORS) + shift)
    rest, variant, level = (
        kernel.variable(tile),
        kernel.variable(word(0)),
        kernel.variable(word(0)),
    )
    moved = kernel.variable(word(_EVERY_TILE))
    with kernel.loop(fields[Job.CALLS], fields[Job.LOOPS], tensors + 2) as loop:
        count, weight = kernel.words(kernel.advance(job, loop), 2)
        index = kernel.let(rest % count)
        kernel.assign(rest, rest // count)
        kernel.assign(variant, variant + select((index + 1).equals(count), weight, 0))
        has_moved = index.differs(kernel.load(area, level + Area.INDICES))
        kernel.assign(moved, moved | (has_moved.to(INT64) << level))
        kernel.store(area, level + Area.INDICES, index)
        kernel.assign(level, level + 1)
        with kernel.loop(tensors) as i:
            kernel.store(
                buffers, i, kernel.load(buffers, i) + index * kernel.load(job, loop + 2 + i)
            )
    return variant, moved


def _call_kernels(
    kernel: HostBuilder,
    job: Buffer,
    fields: list[Value],
    address: Value,
    variant: Value,
    moved: Value,
    edges: tuple[Value, Value],
) -> None:
    """A call is skipped if this thread's temporaries still hold its result."""
    area, (is_first, is_last) = kernel.parameters(INT64), edges
    parameters = kernel.advance(area, Area.PARAMETERS)
    origin = kernel.load(kernel.at(kernel.load(area, Area.FRAME)), Frame.JOB)
    table = kernel.variable(fields[Job.VARIANTS] + variant)
    with kernel.loop(fields[Job.VARIANTS], fields[Job.CALLS], CALL_WORDS) as call:
        function, loops, turn, start, stop = kernel.words(kernel.advance(job, call), CALL_WORDS)
        with kernel.when((loops & moved).differs(0) & (turn.differs(Turn.LAST) | is_last)):
            kernel.store(parameters, vectors.TABLE_WORD, origin + 8 * kernel.load(job, table))
            starts = turn.differs(Turn.ACCUMULATES) | is_first
            kernel.store(parameters, vectors.STARTS_WORD, starts.to(INT64))
            with kernel.loop(stop, start) as i:
                buffer = kernel.load(area, kernel.load(job, i) + Area.BUFFERS)
                kernel.store(parameters, i - start + vectors.TENSOR_WORDS, buffer)
            kernel.call(function, address + 8 * Area.PARAMETERS)
        kernel.assign(table, table + 1)


@dataclass(frozen=True)
class Run:
    """Takes a submission as an array, a tuple of arrays, scalars, a thread count and a frame."""

    def build(self) -> Kernel:
        kernel = HostBuilder()
        words, arrays, scalars, threads, frame_address = map(argument, range(5))
        submission_address = data_of(kernel, words)
        frame, areas = kernel.at(frame_address), kernel.let(frame_address + FRAME_BYTES)
        for field, value in zip(Frame, (submission_address, scalars, areas)):
            kernel.store(frame, field, value)
        submission, items = kernel.at(submission_address), kernel.at(arrays + ITEMS_AT)
        work, pool_address, area_bytes, _, count = kernel.words(submission, len(Submission))
        pool, launch = kernel.at(pool_address), kernel.variable(word(len(Submission)))
        # A caller that finds the pool taken by another works alone.
        has_pool = kernel.variable(threads > 1)
        with kernel.when(has_pool):
            kernel.assign(has_pool, kernel.atomic("swap_if", pool, 0, 1).equals(0))
        with kernel.when(has_pool):
            kernel.call(kernel.load(pool, Pool.GET_MODE), pool_address + 8 * Pool.CALLERS_MODE)
        with kernel.loop(count):
            start, most, scalars_at = kernel.words(kernel.advance(submission, launch), 3)
            job_address = kernel.let(submission_address + 8 * start)
            tasks, tensors = (
                kernel.load(kernel.at(job_address), x) for x in (Job.TASKS, Job.TENSORS)
            )
            team = kernel.let(select(has_pool, select(most < threads, most, threads), 1))
            kernel.store(frame, Frame.JOB, job_address)
            kernel.store(frame, Frame.SCALARS, scalars + scalars_at)
            kernel.store(frame, Frame.TEAM, team)
            with kernel.loop(tensors) as i:
                position, offset = kernel.words(kernel.advance(submission, launch + 3 + 2 * i), 2)
                data = data_of(kernel, kernel.load(items, position))
                kernel.store(frame, i + Frame.TENSORS, data + offset)
            kernel.assign(launch, launch + 3 + 2 * tensors)
            with kernel.loop(team) as number:
                area = kernel.at(areas + number * area_bytes)
                kernel.store(area, Area.FRAME, frame_address)
                kernel.store(area, Area.NUMBER, number)
                kernel.store(area, Area.NEXT_TASK, tasks * number // team)
            _run_job(kernel, pool, team, work, areas, area_bytes)
        with kernel.when(has_pool):
            kernel.atomic("swap", pool, 0)
        return kernel.finished("run")


def data_of(kernel: HostBuilder, array: Value) -> Value:
    """The address of a NumPy array's first element, from that of the array object."""
    return kernel.load(kernel.at(array + DATA_AT), 0)


def _run_job(
    kernel: HostBuilder, pool: Buffer, team: Value, work: Value, areas: Value, area_bytes: Value
) -> None:
    """On borrowed workers if there are enough, or else on the pool's own."""
    loan = kernel.load(pool, Pool.LOAN)
    lent, run_there = kernel.words(kernel.at(loan), Loan.RUN + 1)
    with kernel.when((team > 1) & (team <= lent)):
        kernel.call(run_there, team, work, areas, area_bytes, loan)
    with kernel.when(team.equals(1) | (team > lent)):
        with kernel.loop(team, 1) as number:
            _post(kernel, pool, number, work, areas + number * area_bytes)
        kernel.call(work, areas)
        with kernel.loop(team, 1) as number:
            _dismiss(kernel, pool, number)


def _post(kernel: HostBuilder, pool: Buffer, number: Value, work: Value, area: Value) -> None:
    mailbox = kernel.advance(pool, number * MAILBOX_WORDS)
    kernel.store(mailbox, Mailbox.AREA, area)
    kernel.store(mailbox, Mailbox.WORK, work)
    with kernel.when(kernel.atomic("swap", mailbox, _POSTED).equals(_ASLEEP)):
        kernel.call(kernel.load(pool, Pool.RELEASE), kernel.load(mailbox, Mailbox.LOCK))


def _dismiss(kernel: HostBuilder, pool: Buffer, number: Value) -> None:
    """Take back a job that a worker has not yet seen, or else wait for its last task."""
    mailbox = kernel.advance(pool, number * MAILBOX_WORDS)
    kernel.atomic("swap_if", mailbox, _POSTED, _IDLE)
    with kernel.loop(word(_FOREVER)) as look:
        kernel.leave_if(kernel.atomic("read", mailbox).differs(_RUNNING))
        _wait(kernel, pool, look)


def _wait(kernel: HostBuilder, pool: Buffer, look: Value) -> None:
    kernel.intrinsic("pause")
    with kernel.when(((look + 1) % _LOOKS).equals(0)):
        kernel.call(kernel.load(pool, Pool.YIELD))


@dataclass(frozen=True)
class Serve:
    """Takes a mailbox, and is the whole life of a worker. It never touches Python's state."""

    def build(self) -> Kernel:
        kernel = HostBuilder()
        mailbox = kernel.parameters(INT64)
        pool = kernel.at(kernel.load(mailbox, Mailbox.POOL))
        with kernel.loop(word(_FOREVER)):
            with kernel.loop(word(_LOOKS * _ROUNDS_AWAKE)) as look:
                kernel.leave_if(kernel.atomic("read", mailbox).equals(_POSTED))
                _wait(kernel, pool, look)
            with kernel.when(kernel.atomic("swap_if", mailbox, _IDLE, _ASLEEP).equals(_IDLE)):
                kernel.call(kernel.load(pool, Pool.ACQUIRE), kernel.load(mailbox, Mailbox.LOCK), 1)
            with kernel.when(kernel.atomic("swap_if", mailbox, _POSTED, _RUNNING).equals(_POSTED)):
                kernel.call(kernel.load(mailbox, Mailbox.WORK), kernel.load(mailbox, Mailbox.AREA))
                kernel.atomic("swap", mailbox, _IDLE)
        return kernel.finished("serve")


@dataclass(frozen=True)
class RunOnOpenMp:
    """A loan's RUN. It starts the whole team, since OpenMP ends the threads that one leaves out."""

    def build(self) -> Kernel:
        kernel = HostBuilder()
        loan = kernel.at(argument(4))
        for position, field in enumerate((Loan.COUNT, Loan.WORK, Loan.FIRST, Loan.STRIDE)):
            kernel.store(loan, field, argument(position))
        parallel, member = kernel.load(loan, Loan.PARALLEL), kernel.load(loan, Loan.MEMBER)
        kernel.call(parallel, member, argument(4), 0, 0)
        return kernel.finished("run_on_openmp")


@dataclass(frozen=True)
class OpenMpMember:
    """Takes a loan. In a team that is smaller than the count, `Work` does the others' tasks."""

    def build(self) -> Kernel:
        kernel = HostBuilder()
        loan = kernel.words(kernel.parameters(INT64), len(Loan))
        number = kernel.let(kernel.call(loan[Loan.THREAD_NUMBER]) & (2**31 - 1))  # it is a C int
        with kernel.when(number < loan[Loan.COUNT]):
            kernel.call(loan[Loan.WORK], loan[Loan.FIRST] + number * loan[Loan.STRIDE])
        return kernel.finished("openmp_member")


@dataclass(frozen=True)
class NameThread:
    """Takes a word that holds a function such as ``pthread_self``, and puts its result there."""

    def build(self) -> Kernel:
        kernel = HostBuilder()
        place = kernel.parameters(INT64)
        kernel.store(place, 0, kernel.call(kernel.load(place, 0)))
        return kernel.finished("name_thread")
