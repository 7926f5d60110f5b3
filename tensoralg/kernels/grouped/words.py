"""The tables of 8-byte words that the grouped kernels read. Offsets and strides count elements.

A tensor has a *record* for each block: its offset, a zero, its extents, its size and its strides.

A *step* is the same for all products. After a header it has four words for each mode: the column
of its extent, and those of its strides in the left, right and output records. The extent of a
depth mode is in the left record, and any other in the output's. A tensor that lacks a mode has the
column of the zero. The modes come in groups: batch, rows (left), columns (right) and depth.

A *pair* is one product: the number of a left block, and above `PAIR_BITS` that of a right block.

A *copy* is a source offset, a target offset, and how many elements earlier copies move. Then each
mode has an extent, a source stride and a target stride.
"""

from enum import IntEnum

OFFSET, ZERO, EXTENTS = 0, 1, 2  # columns of a record

# The width of each tensor's records, and where each group's modes start.
Step = IntEnum("Step", "LEFT RIGHT OUTPUT BATCH ROWS COLUMNS DEPTH END", start=0)
MODE_WORDS = 4

PAIR_BITS = 32
PAIR_MASK = 2**PAIR_BITS - 1

Copy = IntEnum("Copy", "SOURCE TARGET BEFORE", start=0)
COPY_MODE_WORDS = 3

# The arrays of a grouped product. `STARTS` has the first pair of each output block, and the end.
Arrays = IntEnum(
    "Arrays",
    "LEFT RIGHT OUTPUT STEP LEFT_RECORDS RIGHT_RECORDS OUTPUT_RECORDS PAIRS STARTS TASKS",
    start=0,
)

# A CPU thread makes a range of output blocks, or part of one: a range of the extent in column CUT.
Task = IntEnum("Task", "FIRST STOP CUT LOW HIGH", start=0)
SCRATCH_BYTES = 2**19 + 2**16  # for each CPU thread
