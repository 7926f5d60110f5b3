"""The arrays of 8-byte words that tell the code in ``runtime.py`` what to do."""

from enum import IntEnum

LINE_BYTES = 64  # of the cache

# A job, followed by its lists, each of which ends where the next starts.
# A loop is (count, what its last pass adds to the variant, a stride for each tensor), innermost
# first. A call is (function, a bit for each loop that it depends on, Turn, where its buffers'
# numbers start and end). A variant has the place of a table for each call.
Job = IntEnum(
    "Job",
    "TASKS SPLITS SWEEPS SPLIT_BYTES TENSORS LOOPS CALLS VARIANTS TEMPORARIES END",
    start=0,
)
Turn = IntEnum("Turn", "ALWAYS ACCUMULATES LAST", start=0)
CALL_WORDS = 5
NEW_THREAD = 1 << 62  # the bit of a call that depends on no loop, and so runs once on each thread

# A submission, followed by a launch for each job: where it starts, the most threads that it can
# use, where its packed scalars start, and for each tensor a position in the call's arrays and a
# byte offset.
Submission = IntEnum("Submission", "WORK POOL AREA_BYTES SCALAR_WORDS LAUNCHES", start=0)

# The start of a call's scratch memory. The areas follow it.
Frame = IntEnum("Frame", "SUBMISSION SCALARS AREAS JOB TEAM TENSORS", start=0)
FRAME_BYTES = 1024

# The start of each thread's area in that memory, in words. Temporaries follow it.
Area = IntEnum(
    "Area",
    {
        "FRAME": 0,
        "NUMBER": 1,
        "OWN_MODE": 8,
        "NEXT_TASK": 16,
        "INDICES": 32,
        "BUFFERS": 96,
        "PARAMETERS": 256,
    },
)
MOST_BUFFERS = Area.PARAMETERS - Area.BUFFERS
AREA_HEADER_BYTES = 4096

# The pool, followed by the mailbox of each worker. All are `MAILBOX_WORDS` long.
# The pool's words from CALLERS_MODE on hold the floating-point mode in which jobs are to run.
Pool = IntEnum(
    "Pool", "IS_TAKEN YIELD ACQUIRE RELEASE GET_MODE SET_MODE LOAN CALLERS_MODE", start=0
)
Mailbox = IntEnum("Mailbox", "STATE AREA WORK LOCK POOL", start=0)
MAILBOX_WORDS = 16

# Another library's workers, at the address in the pool's LOAN. RUN takes a count up to THREADS,
# a function, the argument for the calling thread, and a stride from it to each next thread's.
# Last comes the loan's address, where the RUN for OpenMP finds its functions and leaves its job.
Loan = IntEnum("Loan", "THREADS RUN PARALLEL MEMBER THREAD_NUMBER COUNT WORK FIRST STRIDE", start=0)
