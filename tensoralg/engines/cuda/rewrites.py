"""Other steps that give the same result, for layouts that the generated kernels read badly."""

from dataclasses import replace

from tensoralg.planning.steps import Access, Step

_BLOCK_SUM = 64  # terms; the partial sums then add little traffic, and a tile stays small


def one_part(step: Step) -> Step:
    """The step with a dense result of the compute type, and none of its finishing."""
    output = step.dense(step.output.memory_order())
    return replace(step, output=output, formula=step.formula.unfinished())


def spare_mode(step: Step) -> int:
    return -2 if -1 in step.extents else -1


def for_long_runs(step: Step) -> Step | None:
    """The product with each tensor copied that no tile of it could read or write in long runs."""
    if len(step.inputs) != 2 or not step.summed or not all(x.modes for x in step.inputs):
        return None
    large, small = sorted(step.inputs, key=lambda tensor: -tensor.nbytes)
    depth = [mode for mode in large.memory_order() if mode in step.summed]
    shared = [mode for mode in step.output.modes if mode in large.modes and mode in small.modes]

    def relaid(tensor: Access) -> Access:
        order = tensor.memory_order()
        clashes = tensor is small and large.memory_order()[-1] in depth and order[-1] in depth[:-1]
        if not order or not (order[-1] in shared or clashes):
            return tensor
        summed = [mode for mode in order if mode in step.summed and mode not in depth]
        summed += [mode for mode in depth if mode in order]
        own = [mode for mode in order if mode not in shared and mode not in summed]
        return step.dense([*shared, *own, *summed], tensor.dtype if tensor.is_plain else None)

    output = relaid(step.output) if step.is_plain else step.output
    inner = Step(tuple(map(relaid, step.inputs)), output, step.formula)
    return None if inner.tensors == step.tensors else inner


def with_short_sum(step: Step, may_split: bool = True) -> Step | None:
    """The first few terms of a long sum over large inputs that run along different modes.

    The rest of the sum stays in the output, which lets the fused kernel transpose as it reads.
    If no mode can be cut, as in a family, all of it stays there.
    """
    if len(step.inputs) < 2 or step.size(step.summed) <= _BLOCK_SUM:
        return None
    first, *others = sorted(step.inputs, key=lambda tensor: -tensor.size)
    fastest = first.memory_order()[-1]
    second = next((x for x in others if x.memory_order()[-1:] != (fastest,)), None)
    if second is None or 4 * second.size < first.size:
        return None
    inputs, extents, inside, room = step.inputs, dict(step.extents), [], _BLOCK_SUM
    for mode in reversed(second.memory_order()):
        if mode in step.summed and mode != fastest:
            extent = extents[mode]
            side = max(n for n in range(1, room + 1) if extent % n == 0)
            side = side if may_split or side == extent else 1
            inside += [mode] * (side > 1)
            room //= side
            if 1 < side < extent:
                extents |= {mode: side, spare_mode(step): extent // side}
                inputs = tuple(_split(x, mode, side, spare_mode(step)) for x in inputs)
            if side < extent:
                break
    order = dict.fromkeys((*extents, *inputs[step.inputs.index(first)].memory_order())[::-1])
    kept = [mode for mode in order if mode not in inside][::-1]
    output = Access.dense(kept, extents, step.formula.dtype)
    if output.size > first.size:  # as in a matrix product, whose terms far outnumber its inputs
        return None
    return Step(inputs, output, step.formula.unfinished(), step.path)


def _split(tensor: Access, mode: int, side: int, outer: int) -> Access:
    if mode not in tensor.modes:
        return tensor
    axis = tensor.modes.index(mode)
    shape = (*tensor.shape[:axis], side, *tensor.shape[axis + 1 :], tensor.shape[axis] // side)
    strides = (*tensor.strides, tensor.strides[axis] * side)
    return replace(tensor, modes=(*tensor.modes, outer), shape=shape, strides=strides)
