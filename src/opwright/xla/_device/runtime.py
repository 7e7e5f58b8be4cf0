"""What `torch.opwright_xla` is, as `torch.cuda` is for CUDA, and the device's random state."""

from contextlib import nullcontext
from types import ModuleType
from typing import Any
from weakref import WeakValueDictionary

import torch

from opwright._torch import python_device
from opwright.xla._device.memory import NAME
from opwright.xla._device.recording import GENERATOR, sync


class DeviceGenerator(torch.Generator):
    """`torch.Generator(device)`. It lives on the host, and gives each random call on the device its seed."""

    def __init__(self) -> None:
        _GENERATORS[python_device.generator_identity(self)] = self

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return torch.device(NAME, 0)

    def __reduce__(self) -> tuple[Any, ...]:
        return _generator_in, (self.get_state(),)

    def clone_state(self) -> torch.Generator:
        return _generator_in(self.get_state())


_GENERATORS: WeakValueDictionary[int, DeviceGenerator] = WeakValueDictionary()


def is_own_generator(value: Any) -> bool:
    """The dispatcher hands a kernel a new object of the plain class, so the type does not tell."""
    return isinstance(value, torch.Generator) and python_device.generator_identity(value) in _GENERATORS


def _generator_in(state: torch.Tensor) -> torch.Generator:
    return DeviceGenerator().set_state(state.cpu())


def saving_state(op: Any, *args: Any, **kwargs: Any) -> tuple[torch.Tensor, Any]:
    return GENERATOR.get_state(), op(*args, **kwargs)


def from_state(state: torch.Tensor, op: Any, *args: Any, **kwargs: Any) -> Any:
    current = GENERATOR.get_state()
    GENERATOR.set_state(state)
    try:
        return op(*args, **kwargs)
    finally:
        GENERATOR.set_state(current)


#: How a compiled graph repeats a random call under checkpointing. torch's own know only its own devices.
REPEATING_DRAWS = {"run_and_save_rng_state": saving_state, "run_with_rng_state": from_state}


class Runtime(ModuleType):
    #: `torch.utils.checkpoint` saves a device's random state only if this is set.
    _initialized = True

    def __init__(self) -> None:
        super().__init__(f"torch.{NAME}")
        self.is_available = self.is_initialized = self.is_bf16_supported = lambda: True
        self._is_in_bad_fork = lambda: False
        self.current_device, self.device_count = lambda: 0, lambda: 1
        self.device = nullcontext
        self.synchronize = lambda device=None: sync()
        self.get_amp_supported_dtype = lambda: [torch.bfloat16, torch.float16]
        self.get_rng_state = lambda device=None: GENERATOR.get_state()
        # A checkpoint that was loaded with `map_location` holds the state on the device.
        self.set_rng_state = lambda state, device=None: GENERATOR.set_state(state.cpu())
        self.get_rng_state_all = lambda: [self.get_rng_state()]
        self.set_rng_state_all = lambda states: self.set_rng_state(*states)
        self.manual_seed_all = self.manual_seed = GENERATOR.manual_seed
        self.initial_seed = GENERATOR.initial_seed
