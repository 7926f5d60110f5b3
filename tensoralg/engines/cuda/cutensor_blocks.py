"""cuTENSOR's block-sparse contraction."""

import contextlib
from collections.abc import Sequence

import cupy
import numpy as np
from nvmath.bindings import cutensor

from tensoralg.arrays.protocols import Array
from tensoralg.engines.cuda import routes
from tensoralg.engines.cuda.cutensor_calls import handle_of, planning_lock
from tensoralg.engines.cuda.cutensor_operators import PLAN_BYTES
from tensoralg.engines.cuda.ownership import free_with
from tensoralg.engines.errors import RouteError
from tensoralg.engines.grouped import Launch, Modes, Products
from tensoralg.kernels.grouped.words import OFFSET
from tensoralg.planning import dtypes

# For each block the position of its key along each axis, and for each axis its keys' extents.
Sections = tuple[np.ndarray, Sequence[np.ndarray]]

_UNIT_MODE = 2**20  # the first of two of extent 1, for tensors that would have no mode


class _Plan:
    def __init__(
        self, device: int, modes: Sequence[Modes], tensors: Sequence[Sections], dtype: np.dtype
    ) -> None:
        handle = handle_of(device)
        self.handle = pointer = handle.pointer
        with planning_lock, contextlib.ExitStack() as cleanup:
            units = [[_UNIT_MODE + n] * (not modes[n] or not (n or modes[2])) for n in (0, 1)]
            left, right, output = (
                _described(pointer, own, tensor, added, dtype, cleanup)
                for own, tensor, added in zip(modes, tensors, [*units, units[0] + units[1]])
            )
            bits = 8 * dtypes.real_dtype(dtype).itemsize
            compute = getattr(cutensor.ComputeDesc, f"COMPUTE_{bits}F")()
            operation = cutensor.create_block_sparse_contraction(
                pointer, *left, *right, *output, *output[:2], compute
            )
            cleanup.callback(cutensor.destroy_operation_descriptor, operation)
            attribute, true = cutensor.OperationDescriptorAttribute, np.ones(1, np.int32)
            cutensor.operation_descriptor_set_attribute(
                pointer, operation, attribute.BLOCKSPARSE_REPRODUCIBLE, true.ctypes.data, 4
            )
            preference = cutensor.create_plan_preference(
                pointer, cutensor.Algo.DEFAULT, cutensor.JitMode.NONE
            )
            cleanup.callback(cutensor.destroy_plan_preference, preference)
            self.workspace_bytes = cutensor.estimate_workspace_size(
                pointer, operation, preference, cutensor.WorksizePreference.WORKSPACE_DEFAULT
            )
            self.pointer = cutensor.create_plan(
                pointer, operation, preference, self.workspace_bytes
            )
            free_with(self, cutensor.destroy_plan, self.pointer, handle)


def _described(
    handle: int,
    modes: Modes,
    tensor: Sections,
    units: Sequence[int],
    dtype: np.dtype,
    cleanup: contextlib.ExitStack,
) -> tuple[int, list[int], int]:
    """With the axes reversed, since its blocks are in Fortran's order."""
    table, extents = tensor[0][:, ::-1], [own.clip(1) for own in tensor[1][::-1]]
    if units:
        table, modes = np.pad(table, ((0, 0), (0, len(units)))), (*units, *modes)
        extents += [np.ones(1, np.int64)] * len(units)
    counts = np.array([*map(len, extents)], np.uint32)
    arrays = counts, np.concatenate(extents), np.ascontiguousarray(table, np.int32)
    descriptor = cutensor.create_block_sparse_tensor_descriptor(
        handle, len(modes), len(table), *[x.ctypes.data for x in arrays], 0, routes.data_type(dtype)
    )
    cleanup.callback(cutensor.destroy_block_sparse_tensor_descriptor, descriptor)
    return descriptor, list(modes[::-1]), cutensor.Operator.OP_IDENTITY


def launch(
    products: Products, tensors: Sequence[Sections], dtype: np.dtype, device: int, stream: int
) -> Launch:
    if dtype not in dtypes.BLAS_DTYPES:
        raise TypeError(f"engine 'cutensor' takes no blocks of {dtype}")
    if set.intersection(*map(set, products.step.modes)):
        raise ValueError("engine 'cutensor' takes no batch labels on block tensors")
    try:
        plan = _Plan(device, products.step.modes, tensors, dtype)
    except cutensor.cuTENSORError as error:
        raise RouteError("cutensor", f"cuTENSOR refuses these blocks: {error}", True) from error
    offsets = [records[:, OFFSET] * dtype.itemsize for records in products.records]
    place_scalars = routes.scalar_addresses(dtype, (1, 0), (None, None))

    def run(*arrays: Array) -> None:
        blocks = [own + array.data.ptr for own, array in zip(offsets, arrays)]
        a, b, out = (own.ctypes.data for own in blocks)
        (_, alpha, beta), nbytes = place_scalars(()), plan.workspace_bytes
        workspace = cupy.cuda.alloc(nbytes)
        cutensor.block_sparse_contract(
            plan.handle, plan.pointer, alpha, a, b, beta, out, out, workspace.ptr, nbytes, stream
        )

    return Launch(run, PLAN_BYTES + 64 * len(products.pairs))
