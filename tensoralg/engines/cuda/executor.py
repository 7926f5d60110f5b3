"""Runs a loaded program on GPU arrays: allocates, and launches on the caller's stream."""

import warnings
from collections.abc import Sequence
from typing import Any

import cupy

from tensoralg.arrays.protocols import Array, DeviceLibrary, Runner
from tensoralg.engines.cuda.graphs import Replayer
from tensoralg.engines.cuda.hot_shapes import Warmer, warmer_of
from tensoralg.engines.cuda.programs import LoadedProgram
from tensoralg.kernels.gpu.hardware import Hardware
from tensoralg.planning.formats import format_bytes
from tensoralg.planning.steps import FULL_ALIGNMENT, alignment_of

_VARIANTS_KEPT = 32


class Executor:
    """Arrays on another device, or less aligned than was planned, go to a variant of their own."""

    __slots__ = ("_allocate", "_call", "_library", "_replayer", "_variants", "_warmer")

    def __init__(
        self, loaded: LoadedProgram, library: DeviceLibrary, call: Any, hardware: Hardware
    ) -> None:
        """`call` gives the `Variants`."""
        wiring, self._library, self._call = loaded.wiring, library, call
        self._allocate = library.allocator(loaded.shape, wiring.dtype, wiring.axes)
        self._replayer = Replayer(loaded)
        self._variants: dict[Any, Runner | None] = {}
        self._warmer = warmer_of(call, loaded, hardware) if wiring.gain else None

    def run(self, operands: Sequence[Array], out: Array | None, scalars: tuple[Any, ...]) -> Array:
        library, device = self._library, cupy.cuda.runtime.getDevice()
        address_of, device_of = library.address, library.device
        addresses, bits = [], 0
        for array in operands if out is None else (*operands, out):
            address = address_of(array)
            if device_of(array) != device and address:
                return self._run_on_their_device(operands, out, scalars)
            addresses.append(address)
            bits |= address
        replayer = self._replayer
        loaded = replayer.loaded
        if bits % FULL_ALIGNMENT or device != loaded.wiring.device:
            variant = self._variant(device, tuple(map(alignment_of, addresses)))
            if variant is not None:
                return variant(operands, out, scalars)
        stream = library.stream(device)
        if (warmer := self._warmer) is not None and warmer.is_due(self._call):
            replayer = self._specialised(warmer, stream)
            loaded = replayer.loaded
        if out is None:
            result = self._allocate()
            addresses.append(address_of(result))
        else:
            result = out
        block = 0
        if loaded.nbytes:
            try:
                _owner, block = library.scratch(loaded.nbytes)
            except MemoryError as error:
                del result
                return self._run_lean(error, operands, out, scalars)
        replayer.launch(addresses, block, scalars, stream)
        return result

    def _specialised(self, warmer: Warmer, stream: int) -> Replayer:
        is_capturing = stream and cupy.cuda.runtime.streamIsCapturing(stream)
        if not is_capturing and (loaded := warmer.loaded(self._call)) is not None:
            self._replayer, self._warmer = Replayer(loaded) if loaded else self._replayer, None
        return self._replayer

    def _variant(self, device: int, alignments: tuple[int, ...]) -> Runner | None:
        """None where this executor will do."""
        key, wiring = (device, alignments), self._replayer.loaded.wiring
        variants = self._variants
        if key not in variants:
            if len(variants) >= _VARIANTS_KEPT:
                variants = self._variants = {}
            will_do = device == wiring.device and all(
                map(int.__ge__, alignments, wiring.alignments)
            )
            variants[key] = None if will_do else self._call.reloaded(device, alignments, False)
        return variants[key]

    def _run_lean(
        self, error: MemoryError, operands: Sequence[Array], out: Array, scalars: tuple[Any, ...]
    ) -> Array:
        """The retry with the least workspace."""
        loaded = self._replayer.loaded
        if loaded.wiring.is_lean:
            raise MemoryError(
                f"this call needs {loaded.nbytes} bytes ({format_bytes(loaded.nbytes)}) of GPU "
                "memory for its intermediates and least workspace, and they cannot be allocated"
            ) from error
        if lean := self._variants.get("lean"):
            return lean(operands, out, scalars)
        lean = self._call.reloaded(loaded.wiring.device, (), True)
        result = lean(operands, out, scalars)
        self._variants["lean"] = lean
        if loaded.workspace_bytes:
            warnings.warn(
                f"a workspace of {loaded.workspace_bytes} bytes cannot be allocated; "
                "the call ran with the minimum, which may be slower",
                RuntimeWarning,
                stacklevel=2,
            )
        return result

    def _run_on_their_device(
        self, operands: Sequence[Array], out: Array | None, scalars: tuple[Any, ...]
    ) -> Array:
        library = self._library
        named = {f"operand {position}": operand for position, operand in enumerate(operands)}
        named |= {} if out is None else {"out": out}
        owners = {library.device(x): name for name, x in named.items() if library.address(x)}
        if len(owners) > 1:
            places = " but ".join(f"{name} is on GPU {device}" for device, name in owners.items())
            raise ValueError(f"all arrays must be on one GPU: {places}")
        with cupy.cuda.Device(*owners):
            return self.run(operands, out, scalars)
