"""``nvmath.bindings.cutensor``: its objects, and the rules of its header."""

import ctypes
import itertools
import operator
from dataclasses import dataclass

import numpy as np

from standin import cutensor_math, libraries, memory, runtime
from standin.cutensor_math import BINARY, Descriptor, Operator, Tensor
from standin.libraries import DTYPES, enumeration
from standin.objects import Fault, calls, current, find, register, release, require_device

EXPORTS = """Algo JitMode Operator PlanAttribute Status WorksizePreference ComputeDesc cuTENSORError
    create destroy get_version create_tensor_descriptor destroy_tensor_descriptor
    create_contraction contract create_reduction reduce create_permutation permute
    create_elementwise_binary elementwise_binary_execute create_elementwise_trinary
    elementwise_trinary_execute destroy_operation_descriptor create_plan_preference
    destroy_plan_preference estimate_workspace_size create_plan destroy_plan plan_get_attribute
    get_plan_attribute_dtype OperationDescriptorAttribute operation_descriptor_get_attribute
    handle_resize_plan_cache operation_descriptor_set_attribute block_sparse_contract
    create_block_sparse_tensor_descriptor destroy_block_sparse_tensor_descriptor
    create_block_sparse_contraction"""

OperationDescriptorAttribute = enumeration(
    "OperationDescriptorAttribute", "SCALAR_TYPE=1 BLOCKSPARSE_REPRODUCIBLE=14"
)
Algo = enumeration("Algo", "DEFAULT_PATIENT=-6 GETT=-4 TGETT=-3 TTGT=-2 DEFAULT=-1")
JitMode = enumeration("JitMode", "NONE=0 DEFAULT=1")
PlanAttribute = enumeration("PlanAttribute", "REQUIRED_WORKSPACE=0")
WorksizePreference = enumeration(
    "WorksizePreference", "WORKSPACE_MIN=1 WORKSPACE_DEFAULT=2 WORKSPACE_MAX=3"
)
Status = enumeration(
    "Status",
    """SUCCESS=0 NOT_INITIALIZED=1 ALLOC_FAILED=3 INVALID_VALUE=7 ARCH_MISMATCH=8
    EXECUTION_FAILED=13 INTERNAL_ERROR=14 NOT_SUPPORTED=15 CUDA_ERROR=18
    INSUFFICIENT_WORKSPACE=19""",
)

# The least, the preferred and the most workspace. Other operations take none.
WORKSPACE = {"contraction": (1024, 2**16, 2**17), "reduction": (0, 2**15, 2**16)}
WORKSPACE["block-sparse"] = (4096,) * 3

_NATIVE = {"float16": "16F", "bfloat16": "16BF", "float32": "32F", "complex64": "32F"}
_CONTRACTION_TYPES = {
    **dict.fromkeys(["float16", "bfloat16"], ("32F",)),
    "float32": ("32F", "TF32", "3XTF32", "16F", "16BF"),
    "complex64": ("32F", "TF32", "3XTF32"),
    **dict.fromkeys(["float64", "complex128"], ("64F", "32F")),
}
_NARROWING = {("float32", "float16"), ("float64", "float32"), ("complex128", "complex64")}
_COMPUTE = dict(enumerate(["16F", "16BF", "TF32", "3XTF32", "32F", "64F"], start=0x6000))

ComputeDesc = type(
    "ComputeDesc",
    (),
    {f"COMPUTE_{name}": staticmethod(lambda code=code: code) for code, name in _COMPUTE.items()},
)


class cuTENSORError(Exception):
    def __init__(self, status, reason=""):
        super().__init__(f"{Status(status).name} ({int(status)}): {reason}")
        self.status = int(status)


def _valid(condition, reason, status=Status.INVALID_VALUE):
    if not condition:
        raise cuTENSORError(status, reason)


def _supported(condition, reason):
    _valid(condition, reason, Status.NOT_SUPPORTED)


@dataclass(frozen=True)
class _Operation:
    kind: str
    inputs: tuple
    output: Tensor
    operators: tuple
    compute: str


@dataclass(frozen=True)
class _Plan:
    handle: int
    operation: _Operation
    workspace: int


def get_version():
    return 20801


def create():
    return register("cutensor handle", current.device)


def handle_resize_plan_cache(handle, num_entries):
    find("cutensor handle", handle)


def destroy(handle):
    release("cutensor handle", handle)


def destroy_tensor_descriptor(desc):
    release("cutensor tensor", desc)


def destroy_operation_descriptor(desc):
    release("cutensor operation", desc)


def destroy_plan_preference(pref):
    release("cutensor preference", pref)


def destroy_plan(plan):
    release("cutensor plan", plan)


def _integers(given, count, kind):
    """The bindings take a sequence or the address of an array."""
    if isinstance(given, int):
        return tuple((kind * count).from_address(given)) if count else ()
    if len(given) != count:
        raise Fault(f"{len(given)} numbers for {count} modes")
    return tuple(map(operator.index, given))


def create_tensor_descriptor(handle, num_modes, extent, stride, data_type, alignment_requirement):
    find("cutensor handle", handle)
    _supported(data_type in DTYPES, "no such data type")
    extents = _integers(extent, num_modes, ctypes.c_int64)
    if isinstance(stride, int) and stride == 0:
        stride = list(itertools.accumulate((1, *extents), operator.mul))[:-1]
    strides = _integers(stride, num_modes, ctypes.c_int64)
    _valid(all(x > 0 for x in extents + strides), "extents and strides must be above 0")
    dtype, alignment = DTYPES[data_type], alignment_requirement
    _valid(alignment > 0 and alignment % dtype.itemsize == 0, "not a multiple of the element size")
    return register("cutensor tensor", Descriptor(extents, strides, dtype, alignment))


def _tensor(desc, modes, unary=Operator.OP_IDENTITY):
    descriptor = find("cutensor tensor", desc)
    tensor = Tensor(descriptor, _integers(modes, len(descriptor.extents), ctypes.c_int32), unary)
    _supported(len(set(tensor.modes)) == len(tensor.modes), "a mode is repeated")
    _valid(Operator(unary) not in BINARY, "not a unary operator")
    if tensor.dtype.kind == "c":
        _supported(unary in (Operator.OP_IDENTITY, Operator.OP_CONJ), "real operator")
    else:
        _supported(unary != Operator.OP_CONJ, "conjugate of a real tensor")
    return tensor


def _operation(handle, kind, inputs, output, operators, desc_compute):
    find("cutensor handle", handle)
    extents = {}
    for tensor in (*inputs, output):
        for mode, extent in zip(tensor.modes, tensor.descriptor.extents):
            _valid(extents.setdefault(mode, extent) == extent, f"mode {mode} has two extents")
    if kind != "permutation":
        same = inputs[-1].descriptor == output.descriptor and inputs[-1].modes == output.modes
        _supported(same, "C and D need identical descriptors and modes")
    _valid(all(x in BINARY for x in operators), "not a binary operator")
    if output.dtype.kind == "c":
        _supported({Operator.OP_MAX, Operator.OP_MIN}.isdisjoint(operators), "complex order")
    if kind in WORKSPACE:
        sources = {mode for tensor in inputs[:-1] for mode in tensor.modes}
        _supported(sources >= set(output.long_modes), "a mode is only in the output")
    else:
        _supported(set(extents) == set(output.modes), "an input's mode is not in the output")
    compute = _COMPUTE[desc_compute]
    _supported(_has_types(kind, inputs, output, compute), "no such combination of types")
    return register("cutensor operation", _Operation(kind, inputs, output, operators, compute))


def _has_types(kind, inputs, output, compute):
    target = output.dtype.name
    others = [x.dtype.name for x in inputs if x.dtype != output.dtype]
    if kind == "contraction":
        is_mixed = (others, target, compute) == (["float64"], "complex128", "64F")
        return is_mixed or (not others and compute in _CONTRACTION_TYPES[target])
    if not others:
        return compute == _NATIVE.get(target, "64F") or (output.dtype.itemsize, compute) == (
            2,
            "32F",
        )
    pair = (others[0], target)
    if kind == "permutation" and pair not in _NARROWING:
        pair = pair[::-1]
    is_uniform = len(others) == max(1, len(inputs) - 1) and len(set(others)) == 1
    is_cast = kind != "reduction" and is_uniform and pair in _NARROWING
    return is_cast and compute == _NATIVE.get(pair[0], "64F")


def create_contraction(
    handle, desc_a, mode_a, op_a, desc_b, mode_b, op_b, desc_c, mode_c, op_c, desc_d, mode_d,
    desc_compute,
):  # fmt: skip
    plain = {op_a, op_b} <= {Operator.OP_IDENTITY, Operator.OP_CONJ}
    _supported(plain and op_c == Operator.OP_IDENTITY, "a contraction has no such operator")
    inputs = tuple(
        map(_tensor, (desc_a, desc_b, desc_c), (mode_a, mode_b, mode_c), (op_a, op_b, op_c))
    )
    return _operation(handle, "contraction", inputs, _tensor(desc_d, mode_d), (), desc_compute)


def create_reduction(
    handle, desc_a, mode_a, op_a, desc_c, mode_c, op_c, desc_d, mode_d, op_reduce, desc_compute
):
    inputs = (_tensor(desc_a, mode_a, op_a), _tensor(desc_c, mode_c, op_c))
    output = _tensor(desc_d, mode_d)
    return _operation(handle, "reduction", inputs, output, (op_reduce,), desc_compute)


def create_permutation(handle, desc_a, mode_a, op_a, desc_b, mode_b, desc_compute):
    inputs = (_tensor(desc_a, mode_a, op_a),)
    return _operation(handle, "permutation", inputs, _tensor(desc_b, mode_b), (), desc_compute)


def create_elementwise_binary(
    handle, desc_a, mode_a, op_a, desc_c, mode_c, op_c, desc_d, mode_d, op_ac, desc_compute
):
    inputs = (_tensor(desc_a, mode_a, op_a), _tensor(desc_c, mode_c, op_c))
    return _operation(handle, "binary", inputs, _tensor(desc_d, mode_d), (op_ac,), desc_compute)


def create_elementwise_trinary(
    handle, desc_a, mode_a, op_a, desc_b, mode_b, op_b, desc_c, mode_c, op_c, desc_d, mode_d,
    op_ab, op_abc, desc_compute,
):  # fmt: skip
    inputs = tuple(
        map(_tensor, (desc_a, desc_b, desc_c), (mode_a, mode_b, mode_c), (op_a, op_b, op_c))
    )
    output = _tensor(desc_d, mode_d)
    return _operation(handle, "trinary", inputs, output, (op_ab, op_abc), desc_compute)


def create_plan_preference(handle, algo, jit_mode):
    find("cutensor handle", handle)
    calls["cutensor.algorithm", int(algo)] += 1
    return register("cutensor preference", algo if algo >= 0 else Algo(algo))


def _workspace_sizes(handle, desc, pref):
    require_device(find("cutensor handle", handle), "the cuTENSOR handle")
    if pref:
        find("cutensor preference", pref)
    return WORKSPACE.get(find("cutensor operation", desc).kind, (0, 0, 0))


def estimate_workspace_size(handle, desc, plan_pref, workspace_pref):
    return _workspace_sizes(handle, desc, plan_pref)[WorksizePreference(workspace_pref) - 1]


def create_plan(handle, desc, pref, workspace_size_limit):
    fitting = [x for x in _workspace_sizes(handle, desc, pref) if x <= workspace_size_limit]
    _valid(fitting, "no algorithm fits the limit", Status.INSUFFICIENT_WORKSPACE)
    calls["cutensor.create_plan"] += 1
    return register("cutensor plan", _Plan(handle, find("cutensor operation", desc), max(fitting)))


def get_plan_attribute_dtype(attr):
    return {PlanAttribute.REQUIRED_WORKSPACE: np.uint64}[attr]


def _scalar_dtype(operation):
    widest = max((x.dtype for x in (*operation.inputs, operation.output)), key=lambda x: x.itemsize)
    is_half = operation.kind != "contraction" and operation.compute == "16F"
    return widest if is_half else libraries.scalar_dtype(widest)


def operation_descriptor_get_attribute(handle, desc, attr, buf, size_in_bytes):
    _valid(
        (attr, size_in_bytes) == (OperationDescriptorAttribute.SCALAR_TYPE, 4), "no such attribute"
    )
    dtype = np.dtype(_scalar_dtype(find("cutensor operation", desc)))
    ctypes.c_int32.from_address(buf).value = {"f": 0, "d": 1, "e": 2, "F": 4, "D": 5}[dtype.char]


def plan_get_attribute(handle, plan, attr, buf, size_in_bytes):
    _valid((attr, size_in_bytes) == (PlanAttribute.REQUIRED_WORKSPACE, 8), "no such attribute")
    ctypes.c_uint64.from_address(buf).value = find("cutensor plan", plan).workspace


def contract(handle, plan, alpha, a, b, beta, c, d, workspace, workspace_size, stream):
    calls["cutensor.contract"] += 1
    scratch = (workspace, workspace_size)
    _submit(handle, plan, "contraction", (alpha, beta), (a, b, c), d, stream, scratch)


def reduce(handle, plan, alpha, a, beta, c, d, workspace, workspace_size, stream):
    calls["cutensor.reduce"] += 1
    _submit(
        handle, plan, "reduction", (alpha, beta), (a, c), d, stream, (workspace, workspace_size)
    )


def permute(handle, plan, alpha, a, b, stream):
    calls["cutensor.permute"] += 1
    _submit(handle, plan, "permutation", (alpha,), (a,), b, stream)


def elementwise_binary_execute(handle, plan, alpha, a, gamma, c, d, stream):
    calls["cutensor.elementwise"] += 1
    _submit(handle, plan, "binary", (alpha, gamma), (a, c), d, stream)


def elementwise_trinary_execute(handle, plan, alpha, a, beta, b, gamma, c, d, stream):
    calls["cutensor.elementwise"] += 1
    _submit(handle, plan, "trinary", (alpha, beta, gamma), (a, b, c), d, stream)


def create_block_sparse_tensor_descriptor(
    handle, num_modes, num_non_zero_blocks, num_sections_per_mode, extent, non_zero_coordinates,
    stride, data_type,
):  # fmt: skip
    """It is kept as its dtype, the extents of each mode's sections, and the blocks' coordinates."""
    find("cutensor handle", handle)
    _supported(data_type in (0, 1, 4, 5) and 0 < num_modes <= 32, "no such tensor")
    if stride != 0:
        raise Fault("the stand-in takes only blocks in Fortran's order")
    counts = _integers(num_sections_per_mode, num_modes, ctypes.c_uint32)
    extents = iter(_integers(extent, sum(counts), ctypes.c_int64))
    sections = [tuple(itertools.islice(extents, count)) for count in counts]
    flat = _integers(non_zero_coordinates, num_modes * num_non_zero_blocks, ctypes.c_int32)
    blocks = list(zip(*[iter(flat)] * num_modes))
    _valid(min(map(min, sections)) > 0, "extents must be above 0")
    _valid(all(0 <= x < n for block in blocks for x, n in zip(block, counts)), "no such section")
    _valid(0 < len(set(blocks)) == len(blocks), "no block, or one twice")
    return register("cutensor blocks", (DTYPES[data_type], sections, blocks))


def destroy_block_sparse_tensor_descriptor(desc):
    release("cutensor blocks", desc)


def create_block_sparse_contraction(
    handle, desc_a, mode_a, op_a, desc_b, mode_b, op_b, desc_c, mode_c, op_c, desc_d, mode_d,
    desc_compute,
):  # fmt: skip
    find("cutensor handle", handle)
    _supported({op_a, op_b, op_c} == {Operator.OP_IDENTITY}, "no such operator")
    _supported((desc_c, mode_c) == (desc_d, mode_d), "C and D must be identical")
    tensors, seen, compute = [], {}, _COMPUTE[desc_compute]
    for desc, modes in ((desc_a, mode_a), (desc_b, mode_b), (desc_d, mode_d)):
        dtype, sections, blocks = find("cutensor blocks", desc)
        _supported(seen.setdefault(None, dtype) == dtype, "the types differ")
        _supported(compute == _NATIVE.get(dtype.name, "64F"), "no such compute type")
        modes = _integers(modes, len(sections), ctypes.c_int32)
        _valid(all(seen.setdefault(m, x) == x for m, x in zip(modes, sections)), "sections differ")
        tensors.append((dtype, modes, sections, blocks))
    _valid(not set.intersection(*[set(tensor[1]) for tensor in tensors]), "a batch mode")
    operation = _Operation("block-sparse", tuple(tensors[:2]), tensors[2], (), compute)
    return register("cutensor operation", operation)


def operation_descriptor_set_attribute(handle, desc, attr, buf, size_in_bytes):
    is_known = (attr, size_in_bytes) == (OperationDescriptorAttribute.BLOCKSPARSE_REPRODUCIBLE, 4)
    _valid(
        is_known and find("cutensor operation", desc).kind == "block-sparse", "no such attribute"
    )


def block_sparse_contract(handle, plan, alpha, a, b, beta, c, d, workspace, workspace_size, stream):
    calls["cutensor.block_sparse_contract"] += 1
    require_device(find("cutensor handle", handle), "the cuTENSOR handle")
    planned = find("cutensor plan", plan)
    _valid(workspace_size >= planned.workspace, "too little", Status.INSUFFICIENT_WORKSPACE)
    tensors = (*planned.operation.inputs, planned.operation.output)
    if [libraries.read_scalar(x, tensors[0][0]) for x in (alpha, beta)] != [1, 0]:
        raise Fault("the stand-in takes only alpha 1 and beta 0")
    pointers = [_integers(x, len(own[3]), ctypes.c_uint64) for x, own in zip((a, b, d), tensors)]
    runtime.submit(stream, lambda: cutensor_math.block_contraction(tensors, pointers))


def _submit(handle, plan, kind, scalars, addresses, target, stream, scratch=(0, 0)):
    require_device(find("cutensor handle", handle), "the cuTENSOR handle")
    planned = find("cutensor plan", plan)
    require_device(find("cutensor handle", planned.handle), "the cuTENSOR plan")
    operation = planned.operation
    _valid(operation.kind == kind, f"the plan is for a {operation.kind}")
    _valid(all((*addresses, target)), "a null pointer")
    _valid(scratch[0] % 256 == 0, "the workspace must be aligned to 256 bytes")
    _valid(scratch[1] >= planned.workspace, "too little workspace", Status.INSUFFICIENT_WORKSPACE)
    scalars = [libraries.read_scalar(address, _scalar_dtype(operation)) for address in scalars]

    def run():
        output = operation.output.view(target)
        inputs = [tensor.view(address) for tensor, address in zip(operation.inputs, addresses)]
        in_place = kind != "permutation" and addresses[-1] == target
        libraries.require_apart(output, *inputs[: len(inputs) - in_place])
        workspace = memory.view(scratch[0], [scratch[1]], [1], "uint8", "the workspace")
        libraries.require_apart(workspace, output, *inputs)
        workspace.fill(memory.POISON)
        with np.errstate(all="ignore"):
            output[...] = _result(operation, scalars, addresses)

    runtime.submit(stream, run)


def _result(operation, scalars, addresses):
    inputs, output = operation.inputs, operation.output
    if operation.kind == "contraction":
        tf32 = operation.compute in ("TF32", "16F", "16BF")
        total = cutensor_math.contraction(*inputs[:2], output, addresses, tf32)
    elif operation.kind == "reduction":
        total = cutensor_math.reduction(inputs[0], output, addresses[0], *operation.operators)
    else:
        return cutensor_math.elementwise(inputs, output, scalars, addresses, operation.operators)
    old = inputs[-1].read(addresses[-1])
    return cutensor_math.scaled(scalars[0], total) + cutensor_math.scaled(scalars[1], old)
