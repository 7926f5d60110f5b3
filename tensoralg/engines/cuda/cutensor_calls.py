"""Makes and runs cuTENSOR's plans. Handles and plans are cached, and freed with their owners."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from nvmath.bindings import cutensor

from tensoralg.caching import KERNELS, once
from tensoralg.engines.cuda import routes
from tensoralg.engines.cuda.cutensor_operators import OPERATORS, PLAN_BYTES, is_contraction
from tensoralg.engines.cuda.ownership import free_with
from tensoralg.engines.cuda.routes import Launch, Prepared, Target
from tensoralg.engines.errors import RouteError
from tensoralg.planning import dtypes
from tensoralg.planning.steps import Access, Step

OLDEST_VERSION = 20800  # earlier ones refuse or crash on large outputs

planning_lock = threading.Lock()  # cuTENSOR does not promise that planning is thread-safe


@dataclass(frozen=True)
class _Operation:
    kind: str  # "contract", "reduce", "permute" or "binary"
    inputs: tuple[Access, ...]
    output: Access
    operator: str
    compute: str


@dataclass(frozen=True)
class _Call:
    """An operation on the inputs from `first`. alpha and beta are `fixed` unless at `positions`."""

    operation: _Operation
    first: int
    fixed: tuple[int, int]
    positions: tuple[int | None, int | None]


def prepare(
    step: Step, fast: bool, algorithm: str | int, workspace: str | int, target: Target
) -> Prepared:
    calls = list(_calls(step, fast))
    limit = workspace, target.most_workspace
    try:
        plans = [_plan(call.operation, algorithm, limit, target.device) for call in calls]
    except cutensor.cuTENSORError as error:
        raise RouteError("cutensor", f"cuTENSOR refuses a step: {error}", expected=True) from error
    launches = list(map(_launch, plans, calls))
    if len(launches) == 1:
        return launches[0], plans[0].workspace_bytes

    def launch_all(*arguments: Any) -> None:
        for launch in launches:
            launch(*arguments)

    return launch_all, 0


def _calls(step: Step, fast: bool) -> Iterator[_Call]:
    formula, output = step.formula, step.output
    compute = "64F" if dtypes.real_dtype(formula.dtype) == dtypes.FLOAT64 else "32F"
    scalars = (1, 0), (formula.alpha, output.scale)
    if is_contraction(step):
        if fast and compute == "32F" and not dtypes.is_half(output.dtype):
            compute = "TF32"
        yield _Call(_Operation("contract", step.inputs, output, "add", compute), 0, *scalars)
    elif step.summed:
        yield _Call(_Operation("reduce", step.inputs, output, formula.reduce, compute), 0, *scalars)
    elif len(step.inputs) == 1:
        kind = "permute" if output.scale is None else "binary"
        yield _Call(_Operation(kind, step.inputs, output, "add", compute), 0, *scalars)
    else:  # the first input is copied, and each of the others is then combined with the output
        for position, tensor in enumerate(step.inputs):
            kind = "binary" if position else "permute"
            operation = _Operation(kind, (tensor,), output, str(formula.combine), compute)
            yield _Call(operation, position, (1, 1), (tensor.scale, None))


def _launch(plan: "_Plan", call: _Call) -> Launch:
    place_scalars = routes.scalar_addresses(plan.scalar_dtype, call.fixed, call.positions)
    kind, handle, nbytes = plan.kind, plan.handle.pointer, plan.workspace_bytes

    def launch(
        addresses: Sequence[int], workspace: int, scalars: tuple[Any, ...], stream: int
    ) -> None:
        _owner, alpha, beta = place_scalars(scalars)
        a, out, pointer = addresses[call.first], addresses[-1], plan.pointer
        if kind == "contract":
            cutensor.contract(
                handle, pointer, alpha, a, addresses[1], beta, out, out, workspace, nbytes, stream
            )
        elif kind == "reduce":
            cutensor.reduce(handle, pointer, alpha, a, beta, out, out, workspace, nbytes, stream)
        elif kind == "permute":
            cutensor.permute(handle, pointer, alpha, a, out, stream)
        else:
            cutensor.elementwise_binary_execute(handle, pointer, alpha, a, beta, out, out, stream)

    return launch


class _Handle:
    def __init__(self) -> None:
        try:
            version = cutensor.get_version()
            if version < OLDEST_VERSION:
                raise RuntimeError(f"version {version} is older than {OLDEST_VERSION}")
            self.pointer = cutensor.create()
            # Its own cache of plans would answer a request for less workspace with the old plan.
            cutensor.handle_resize_plan_cache(self.pointer, 0)
        except (RuntimeError, cutensor.cuTENSORError) as error:
            raise RouteError(
                "cutensor", f"cuTENSOR cannot be started ({error}); see `tensoralg info`"
            ) from error
        free_with(self, cutensor.destroy, self.pointer)


@once
def handle_of(device: int) -> _Handle:
    return _Handle()


class _Plan:
    """Its descriptors are only needed while it is made."""

    def __init__(
        self,
        handle: _Handle,
        operation: _Operation,
        algorithm: str | int,
        limit: tuple[str | int, int | None],
    ) -> None:
        self.handle, self.kind = handle, operation.kind
        with planning_lock, contextlib.ExitStack() as cleanup:
            descriptor = _describe(handle.pointer, operation, cleanup)
            code = np.zeros(1, np.int32)
            wanted = cutensor.OperationDescriptorAttribute.SCALAR_TYPE
            cutensor.operation_descriptor_get_attribute(
                handle.pointer, descriptor, wanted, code.ctypes.data, 4
            )
            self.scalar_dtype = routes.dtype_of(int(code[0]))
            if isinstance(algorithm, str):
                name = "DEFAULT_PATIENT" if algorithm == "patient" else algorithm.upper()
                algorithm = cutensor.Algo[name]
            preference = cutensor.create_plan_preference(
                handle.pointer, algorithm, cutensor.JitMode.NONE
            )
            cleanup.callback(cutensor.destroy_plan_preference, preference)
            nbytes = self._workspace_limit(descriptor, preference, *limit)
            try:
                self.pointer = cutensor.create_plan(handle.pointer, descriptor, preference, nbytes)
            except cutensor.cuTENSORError:  # the limit may be below what any algorithm needs
                nbytes = self._workspace_limit(descriptor, preference, "min", None)
                self.pointer = cutensor.create_plan(handle.pointer, descriptor, preference, nbytes)
            free_with(self, cutensor.destroy_plan, self.pointer, handle)
        required = np.zeros(1, np.uint64)
        attribute = cutensor.PlanAttribute.REQUIRED_WORKSPACE
        cutensor.plan_get_attribute(
            handle.pointer, self.pointer, attribute, required.ctypes.data, 8
        )
        self.workspace_bytes = int(required[0])

    def _workspace_limit(
        self, descriptor: int, preference: int, wanted: str | int, most: int | None
    ) -> int:
        def estimate(name: str) -> int:
            size = cutensor.WorksizePreference[f"WORKSPACE_{name.upper()}"]
            return cutensor.estimate_workspace_size(
                self.handle.pointer, descriptor, preference, size
            )

        if self.kind not in ("contract", "reduce"):
            return 0
        nbytes = estimate(wanted) if isinstance(wanted, str) else wanted
        return nbytes if most is None else min(nbytes, most)


@KERNELS.memoize(PLAN_BYTES)
def _plan(
    operation: _Operation, algorithm: str | int, limit: tuple[str | int, int | None], device: int
) -> _Plan:
    return _Plan(handle_of(device), operation, algorithm, limit)


def _describe(handle: int, operation: _Operation, cleanup: contextlib.ExitStack) -> int:
    def operator(name: str | None) -> int:
        return cutensor.Operator[f"OP_{OPERATORS[name]}"]

    def tensor(access: Access) -> tuple[int, list[int], int]:
        modes = list(access.memory_order()[::-1])
        extents = [access.shape[access.modes.index(mode)] for mode in modes]
        strides = [access.stride(mode) for mode in modes]
        code = routes.data_type(access.dtype)
        descriptor = cutensor.create_tensor_descriptor(
            handle, len(modes), extents, strides, code, access.alignment
        )
        cleanup.callback(cutensor.destroy_tensor_descriptor, descriptor)
        return descriptor, modes, operator(access.unary)

    inputs = [item for access in operation.inputs for item in tensor(access)]
    old = tensor(operation.output)
    new, compute = old[:2], getattr(cutensor.ComputeDesc, f"COMPUTE_{operation.compute}")()
    if operation.kind == "contract":
        descriptor = cutensor.create_contraction(handle, *inputs, *old, *new, compute)
    elif operation.kind == "permute":
        descriptor = cutensor.create_permutation(handle, *inputs, *new, compute)
    else:
        create = (
            cutensor.create_reduction
            if operation.kind == "reduce"
            else cutensor.create_elementwise_binary
        )
        descriptor = create(handle, *inputs, *old, *new, operator(operation.operator), compute)
    cleanup.callback(cutensor.destroy_operation_descriptor, descriptor)
    return descriptor
