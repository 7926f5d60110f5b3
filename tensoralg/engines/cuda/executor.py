"""Runs a problem on GPU arrays: allocate, then launch on the caller's stream, with no wait."""

import time
from collections.abc import Hashable, Sequence
from typing import Any

import cupy

from tensoralg.arrays.protocols import Array, DeviceLibrary
from tensoralg.caching import BoundedCache
from tensoralg.engines.cuda.devices import current_hardware
from tensoralg.engines.cuda.variants import Variant, with_alignments
from tensoralg.planning.programs import Program
from tensoralg.planning.steps import FULL_ALIGNMENT, alignment_of

_VARIANTS_KEPT = 32


class DeviceExecutor:
    def __init__(self, program: Program, library: DeviceLibrary) -> None:
        """`program` is for the current device. Other devices and alignments are planned on use."""
        self._program, self._library, self._hardware = program, library, current_hardware()
        self._address, self._device_of = library.address, library.device
        self._stream, self._current_device = library.stream, cupy.cuda.runtime.getDevice
        self._variants: BoundedCache[Variant] = BoundedCache(_VARIANTS_KEPT)
        self._stopgaps: BoundedCache[Variant] = BoundedCache(_VARIANTS_KEPT)

    def run(self, operands: Sequence[Array], out: Array | None, scalars: tuple[Any, ...]) -> Array:
        device, address_of, device_of = self._current_device(), self._address, self._device_of
        addresses, bits = [], 0
        for array in operands if out is None else (*operands, out):
            address = address_of(array)
            if device_of(array) != device and address:
                return self._run_elsewhere(operands, out, scalars)
            addresses.append(address)
            bits |= address
        key = (device, *map(alignment_of, addresses)) if bits % FULL_ALIGNMENT else device
        variant = self._variants.get(key) or self._missing_variant(key, device, addresses)
        if out is None:
            out = variant.allocate()
            addresses.append(address_of(out))
        launch, block = variant.launch, 0
        if variant.nbytes:
            try:
                _owner, block = self._library.scratch(variant.nbytes)
            except MemoryError:
                launch, _owner, block = variant.lean_block()
        launch(addresses, block, scalars, self._stream(device))
        return out

    def _missing_variant(self, key: Hashable, device: int, addresses: Sequence[int]) -> Variant:
        stopgap = self._stopgaps.get(key)
        if stopgap is not None and time.monotonic() < (stopgap.retry_at or 0):
            return stopgap
        planned = self._program.problem
        problem = with_alignments(planned, list(map(alignment_of, addresses)))
        is_planned = problem.step == planned.step and current_hardware() == self._hardware
        variant = Variant(problem, self._library, device, self._program if is_planned else None)
        return (self._variants if variant.retry_at is None else self._stopgaps).store(key, variant)

    def _run_elsewhere(
        self, operands: Sequence[Array], out: Array | None, scalars: tuple[Any, ...]
    ) -> Array:
        named = {f"operand {position}": operand for position, operand in enumerate(operands)}
        named |= {} if out is None else {"out": out}
        owners = {self._device_of(x): name for name, x in named.items() if self._address(x)}
        if len(owners) > 1:
            places = " but ".join(f"{name} is on GPU {device}" for device, name in owners.items())
            raise ValueError(f"all arrays must be on one GPU: {places}")
        with cupy.cuda.Device(*owners):
            return self.run(operands, out, scalars)
