"""Runs a call on the memory of tensors. Autograd knows nothing of what happens here."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch

from tensoralg.arrays.host import HOST
from tensoralg.arrays.kinds import require_gpu_packages
from tensoralg.arrays.protocols import Array, Library, Runner
from tensoralg.arrays.pytorch import TORCH_HOST, from_host, host_viewer, torch_cuda
from tensoralg.caching import CALLS, once
from tensoralg.engines.cpu.generated.openmp import Caller
from tensoralg.planning.graphs import Graph
from tensoralg.planning.requests import Layout, Request
from tensoralg.runtime.binding import SMALL_BYTES, Bound, BoundMember, bind
from tensoralg.runtime.devices import device_of
from tensoralg.runtime.dispatch import stored

# Conjugating fewer elements on the CPU costs less than leaving the route for tiny calls.
_LEAST_LAZY_ELEMENTS = 1024
_VIEWER_BYTES, _REQUEST_BYTES = 500, 1000
_PYTORCH_LIBRARY = torch._C.__file__

# A tensor and its layout, which is read once for all nodes. One with lazy bits has none.
_Described = tuple[Array, Layout | None]


def run_graph(graph: Graph[Request], key: Hashable, tensors: Iterable[Array]) -> list[Array]:
    """`key` stands for the graph and the tensors' layouts. The first run binds each node."""
    results: list[Array] = []

    def bind_and_run() -> Bound:
        nodes: list[Bound] = []

        def apply(request: Request, values: list[_Described]) -> _Described:
            given, layouts = zip(*values)
            if None in layouts:
                nodes.append(tensor_runner(request, given, None))
            else:
                nodes.append(_plain_runner(request, given[0], layouts, None))
            return _described(nodes[-1].run(given, None, ()))

        results.extend([x for x, _ in graph.evaluate(map(_described, tensors), apply)])
        return BoundMember(_graph_runner(graph, nodes), sum([node.nbytes for node in nodes]))

    run = stored(key, None, bind_and_run)  # type: ignore[arg-type]
    return results or run(tensors, None, ())  # type: ignore[arg-type]


def _described(tensor: Array) -> _Described:
    return tensor, None if tensor.is_conj() or tensor.is_neg() else TORCH_HOST.layout(tensor)


def _graph_runner(graph: Graph[Request], nodes: Sequence[Bound]) -> Runner:
    def run(tensors: Sequence[Array], out: None, scalars: tuple[Any, ...]) -> list[Array]:
        following = iter(nodes).__next__
        return graph.evaluate(tensors, lambda _, given: following().run(given, None, ()))

    return run


def tensor_runner(request: Request, tensors: Sequence[Array], out: Array | None) -> Bound:
    """A runner for tensors like these, which are all on one device."""
    if out is not None and (out.is_conj() or out.is_neg()):
        return _through_plain_out(request, tensors, out)
    if any(tensor.is_conj() or tensor.is_neg() for tensor in tensors):
        return _without_lazy_bits(request, tensors, out)
    layouts = [TORCH_HOST.layout(tensor) for tensor in tensors]
    out_layout = None if out is None else TORCH_HOST.layout(out)
    return _plain_runner(request, tensors[0], layouts, out_layout)


def _plain_runner(
    request: Request, first: Array, layouts: Sequence[Layout], out: Layout | None
) -> Bound:
    if request.may_view:
        request = _without_views(request)
    if first.is_cuda:
        library = gpu_library(first.get_device())
        with device_of(library).active():
            return bind(request, library, layouts, out)
    return _host_runner(request, layouts, out)


@once
def gpu_library(index: int) -> Library:
    require_gpu_packages()
    return torch_cuda(index)


@CALLS.memoize(_REQUEST_BYTES)
def _without_views(request: Request) -> Request:
    return replace(request, may_view=False)


def _host_runner(request: Request, layouts: Sequence[Layout], out: Layout | None) -> Bound:
    run, nbytes = bound = bind(request, HOST, layouts, out, wakes_blas=False)
    if nbytes > SMALL_BYTES * (len(layouts) + 1):  # a small call starts no threads
        run = _on_pytorchs_threads(run)
    return type(bound)(_on_views(run, layouts, out), nbytes + _VIEWER_BYTES * len(layouts))


def _on_pytorchs_threads(run: Runner) -> Runner:
    def run_there(arrays: Sequence[Array], out: Array | None, scalars: tuple[Any, ...]) -> Array:
        Caller.library = _PYTORCH_LIBRARY
        return run(arrays, out, scalars)

    return run_there


def _on_views(run: Runner, layouts: Sequence[Layout], out: Layout | None) -> Runner:
    viewers = [host_viewer(layout) for layout in layouts]
    if out is not None:
        view_out = host_viewer(out)

        def run_into(tensors: Sequence[Array], target: Array, scalars: tuple[Any, ...]) -> Array:
            run([view(x) for view, x in zip(viewers, tensors)], view_out(target), scalars)
            return target

        return run_into
    if len(viewers) == 2:
        left, right = viewers
        return lambda x, _, scalars: from_host(run((left(x[0]), right(x[1])), None, scalars))
    return lambda tensors, _, scalars: from_host(
        run([view(x) for view, x in zip(viewers, tensors)], None, scalars)
    )


def _through_plain_out(request: Request, tensors: Sequence[Array], out: Array) -> Bound:
    run, nbytes = tensor_runner(request, tensors, _resolved(out))

    def run_and_copy(tensors: Sequence[Array], out: Array, scalars: tuple[Any, ...]) -> Array:
        return out.copy_(run(tensors, _resolved(out), scalars))

    return Bound(run_and_copy, nbytes)


def _without_lazy_bits(request: Request, tensors: Sequence[Array], out: Array | None) -> Bound:
    """A lazy conjugate or negation becomes its operand's unary operator, if that is free."""
    unary = list(request.operation.unary or [None] * len(tensors))
    changes: list[tuple[int, Callable[[Array], Array]]] = []
    for position, tensor in enumerate(tensors):
        if not (tensor.is_conj() or tensor.is_neg()):
            continue
        if (
            unary[position] is not None
            or (tensor.is_conj() and tensor.is_neg())
            or (tensor.is_cpu and tensor.numel() < _LEAST_LAZY_ELEMENTS)
        ):
            changes.append((position, _resolved))
        elif tensor.is_conj():
            unary[position] = "conj"
            changes.append((position, torch.conj))
        else:
            unary[position] = "neg"
            changes.append((position, torch._neg_view))

    def plain(given: Sequence[Array]) -> list[Array]:
        changed = list(given)
        for position, change in changes:
            changed[position] = change(changed[position])
        return changed

    if any(unary):
        request = _with_unary(request, tuple(unary))
    run, nbytes = tensor_runner(request, plain(tensors), out)
    return Bound(lambda tensors, out, scalars: run(plain(tensors), out, scalars), nbytes)


@CALLS.memoize(_REQUEST_BYTES)
def _with_unary(request: Request, unary: tuple[str | None, ...]) -> Request:
    return replace(request, operation=replace(request.operation, unary=unary))


def _resolved(tensor: Array) -> Array:
    return tensor.resolve_conj().resolve_neg()
