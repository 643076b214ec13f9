"""Devices: Aer, simulated IBM devices, real ones, and users' own samplers."""

import dataclasses
import logging
import re
import warnings
from collections.abc import Callable, Mapping
from functools import cache, partial
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from qiskit.primitives import BackendSamplerV2, StatevectorSampler
from qiskit.providers import BackendV2
lazy from qiskit_aer.primitives import SamplerV2

from qloom.errors import InputError, InvalidParameterError, ParameterRef, QloomError

log = logging.getLogger(__name__)

# Classes whose jobs run on this computer, by package and name, since two packages are optional.
_LOCAL_CLASSES = {
    ("qiskit", "BasicSimulator"),
    ("qiskit", "GenericBackendV2"),
    ("qiskit", StatevectorSampler.__name__),
    ("qiskit_aer", "AerBackend"),
    ("qiskit_aer", "SamplerV2"),
    ("qiskit_ibm_runtime", "FakeBackendV2"),
    ("qloom", "NoisySampler"),
}
# Sampler options that cannot change the counts. Aer gives each noise channel a random "id".
_IGNORED_OPTIONS = ("default_shots", "environment", "max_execution_time", "id")


class DeviceError(QloomError):
    """A device that cannot be reached, or a job that did not finish."""


@dataclasses.dataclass(frozen=True)
class Device:
    """A sampler, and its backend.

    Attributes:
        name: The name in messages and journals.
        sampler: Returns the `BaseSamplerV2` for one job, from that job's seed.
        backend: The `BackendV2` to transpile for, if any.
        find_job: Returns a job, given its id, so that an interrupted run can collect it.
        simulated: Whether the jobs are known to run on this computer. Any other device is billed:
            the user is asked first, and a submitted job is never submitted again.
        service: A `QiskitRuntimeService`, which reports usage and finds jobs by their tags.
    """

    name: str
    sampler: Callable[[int], Any]
    backend: Any = None
    find_job: Callable[[str], Any] | None = None
    simulated: bool = False
    service: Any = None

    @classmethod
    def from_sampler(cls, sampler: Any, backend: Any = None) -> Device:
        """Wrap a `BaseSamplerV2`. `backend` defaults to the sampler's."""
        if not callable(getattr(sampler, "run", None)) or hasattr(sampler, "target"):
            raise InvalidParameterError("sampler", "a BaseSamplerV2 or a backend name", sampler)
        attached = _get_attached_backend(sampler)
        backend = attached if backend is None else resolve_backend(backend)
        if backend is None and (noise_model := _get_noise_model(sampler)):
            # Aer applies an error only to a gate of the same name on the same qubits.
            backend = sampler._backend
            if backend.coupling_map is None:
                problem = f"The sampler has noise on {noise_model.noise_instructions}. Pass the "
                raise InputError(problem, ParameterRef("backend"), " that has these gates.")
        name = type(sampler).__name__ if backend is None else backend.name
        # The sampler decides where jobs run. `backend` only says what to transpile for.
        service = getattr(attached, "service", None)
        is_delegating = isinstance(sampler, BackendSamplerV2) or _is_from_ibm(sampler)
        if service is None and is_local(attached if is_delegating else sampler):
            return cls(name, lambda _: sampler, backend, simulated=True)
        service = getattr(backend, "service", None) if attached is None else service
        return cls(name, lambda _: sampler, backend, getattr(service, "job", None), False, service)

    @property
    def is_billed(self) -> bool:
        """Whether jobs may cost money or quota."""
        return self.find_job is not None or not self.simulated

    def get_service(self) -> Any:
        """Return the service of a billed device, which defaults to its backend's, or None."""
        return (self.service or getattr(self.backend, "service", None)) if self.is_billed else None

    def fetch_remaining_seconds(self) -> float | None:
        """Return the device time that the account has left, or None if no limit is known."""
        if not hasattr(service := self.get_service(), "usage"):
            return None
        try:
            remaining: float | None = service.usage().get("usage_remaining_seconds")
        except Exception as error:  # The service lets its HTTP libraries' errors through.
            log.warning(f"Cannot read the remaining usage of {self.name}: {error}")
            return None
        return remaining

    def describe_sampler(self) -> list[Any]:
        """Return JSON values that differ between samplers whose counts may differ."""
        sampler = self.sampler(0)
        # IBM's sampler class changes its name between releases.
        kind = None if _is_from_ibm(sampler) else _identify_class(type(sampler))
        backend_name = getattr(_get_attached_backend(sampler), "name", self.name)
        seed = getattr(sampler, "seed", None) if self.simulated else None
        options = [getattr(sampler, "options", None), _get_noise_model(sampler), seed]
        return [self.name, self.is_billed, kind, backend_name, *map(_to_json, options)]


def find_device(name: str) -> Device:
    """Return a device by name.

    Args:
        name: "aer", a simulated device such as "fake_fez", or a real one such as "ibm_fez".
    """
    if name == "aer":
        simulator = _import_extra("qiskit_aer", "aer", name).AerSimulator()
        return Device(name, lambda seed: SamplerV2(seed=seed), simulator, simulated=True)
    if name.startswith("fake_"):
        provider = _import_extra("qiskit_ibm_runtime.fake_provider", "ibm", name)
        simulators = _import_extra("qloom.hardware.execution.noisy_sampler", "ibm", name)
        backend = _find_fake_backend(provider, name)
        return Device(name, partial(simulators.NoisySampler, backend), backend, simulated=True)
    if name.startswith("ibm_"):
        return _find_real_device(name)
    examples = "aer, a simulated IBM device such as fake_fez, or a real one such as ibm_fez"
    raise InputError(f"There is no backend {name!r}. Use {examples}.")


def resolve_backend(backend: Any, parameter: str = "backend") -> Any:
    """Return the `BackendV2` that a backend, a `Device` or a name stands for, or None for None."""
    device = find_device(backend) if isinstance(backend, str) else backend
    resolved = device.backend if isinstance(device, Device) else device
    if not isinstance(resolved, BackendV2 | None):
        raise InvalidParameterError(parameter, "a Qiskit BackendV2 or a backend name", backend)
    return resolved


def is_local(instance: Any) -> bool:
    """Return whether a sampler or a backend is known to run on this computer."""
    return not _LOCAL_CLASSES.isdisjoint(map(_identify_class, type(instance).__mro__))


def _identify_class(cls: type) -> tuple[str, str]:
    return cls.__module__.partition(".")[0], cls.__name__


def _is_from_ibm(sampler: Any) -> bool:
    return _identify_class(type(sampler))[0] == "qiskit_ibm_runtime"


def _get_attached_backend(sampler: Any) -> Any:
    # A method on IBM's sampler, and a property on Qiskit's BackendSamplerV2.
    backend = getattr(sampler, "backend", None)
    return backend() if callable(backend) else backend


def _get_noise_model(sampler: Any) -> Any:
    """Return the noise model of a sampler that runs on Aer, if it has errors."""
    # Aer's sampler has no public attribute for its simulator.
    options = getattr(getattr(sampler, "_backend", None), "options", None)
    run_options = getattr(getattr(sampler, "options", None), "run_options", None) or {}
    model = run_options.get("noise_model") or getattr(options, "noise_model", None)
    return None if model is None or model.is_ideal() else model


def _to_json(value: Any) -> Any:
    """Return options as JSON values that are the same in every process."""
    if hasattr(value, "model_dump"):
        # Without defaults, so that a new option in a later release leaves the result unchanged.
        value = value.model_dump(exclude_defaults=True)
    elif hasattr(value, "to_dict"):
        value = value.to_dict()
    elif dataclasses.is_dataclass(value) or isinstance(value, SimpleNamespace):
        value = vars(value)
    if isinstance(value, Mapping):
        return {str(k): _to_json(v) for k, v in value.items() if k not in _IGNORED_OPTIONS}
    if isinstance(value, list | tuple | np.ndarray):
        return [*map(_to_json, value)]
    is_scalar = value is None or np.isscalar(value)
    return str(value) if is_scalar else type(value).__name__


def _import_extra(module: str, extra: str, name: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise DeviceError(f"{name} needs an extra: pip install 'qloom[{extra}]'") from error


@cache
def _find_fake_backend(provider: ModuleType, name: str) -> Any:
    with warnings.catch_warnings():
        # The provider builds every device, and one of them warns about its calibration.
        warnings.filterwarnings("ignore", f"Properties of (?!{re.escape(name)})")
        backends = {b.name: b for b in provider.FakeProviderForBackendV2().backends()}
    if name not in backends:
        raise InputError(f"There is no backend {name!r}; choose from {', '.join(backends)}.")
    return backends[name]


def _find_real_device(name: str) -> Device:
    runtime = _import_extra("qiskit_ibm_runtime", "ibm", name)
    try:
        service = runtime.QiskitRuntimeService()
        backend = service.backend(name)
    except runtime.accounts.AccountNotFoundError as error:
        raise DeviceError(
            f"{name} is a real device, and no IBM Quantum account is saved here. Save yours with "
            "qiskit_ibm_runtime.QiskitRuntimeService.save_account(token=...), or simulate the "
            f"device with fake_{name.removeprefix('ibm_')}."
        ) from error
    except Exception as error:  # The service lets its HTTP and cloud libraries' errors through.
        raise DeviceError(f"Cannot open {name} with the saved IBM account: {error}") from error
    return Device(
        name, lambda _: runtime.SamplerV2(mode=backend), backend, service.job, False, service
    )
