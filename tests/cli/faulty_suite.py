"""A suite whose peers go wrong in each way that the runner must survive."""

import os
import time

from tensoralg.cli.bench.model import OURS, REFERENCE, Contender, Prepared, SkipError, Suite


def right(case, operands, device):
    return Prepared(lambda: operands[0] @ operands[1])


def faulty(case, operands, device):
    if case.name == "stalls":
        time.sleep(60)
    if case.name == "crashes":
        os._exit(7)
    if case.name == "raises":
        raise ValueError("no such\nkernel")
    if case.name == "refuses":
        raise SkipError("too large")
    if case.name == "transposes":
        return Prepared(lambda: (operands[0] @ operands[1]).T)
    return right(case, operands, device)


SUITE = Suite(
    lambda device: [],
    {
        OURS: Contender(right),
        REFERENCE: Contender(right),
        "faulty": Contender(faulty),
        "missing": Contender(right, ("a_package_that_nobody_has",)),
    },
)
