"""A session's and a run's options. A hint is accepted; what would change a result and is lacking raises."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Iterator
from typing import Any, NoReturn

from .._errors import ArgumentError, CancelledError, UnsupportedError
from .._state import State


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


_SWITCHES = {"session.disable_cpu_ep_fallback": "strict_device", "session.set_denormal_as_zero": "flush_denormals"}


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise ArgumentError(f"there is no entry {key!r}")
    return entries[key]


class SessionOptions:
    """Takes ONNX Runtime's attributes. docs/moving.md says which have an effect."""

    graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode, execution_order = ExecutionMode.ORT_SEQUENTIAL, ExecutionOrder.DEFAULT
    enable_cpu_mem_arena = enable_mem_pattern = enable_mem_reuse = use_per_session_threads = True
    enable_profiling = use_deterministic_compute = False
    inter_op_num_threads = log_verbosity_level = 0
    log_severity_level = -1
    logid = optimized_model_filepath = ""
    profile_file_prefix = "onnxruntime_profile_"

    def __init__(self, intra_op_num_threads: int = 0) -> None:
        self.intra_op_num_threads = intra_op_num_threads
        self._entries: dict[str, str] = {}
        self._symbols: dict[str, int] = {}

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, value: int) -> None:
        self._symbols[name] = value

    def add_free_dimension_override_by_denotation(self, denotation: str, value: int) -> None:
        """A hint: the plan takes that extent among others."""

    def has_providers(self) -> bool:
        return False

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise UnsupportedError("ONNX Runtime's operator libraries do not load: use ferrule.register_operator")

    def add_initializer(self, *arguments: object) -> NoReturn:
        raise UnsupportedError("weights come from the model's files alone")

    add_external_initializers = add_external_initializers_from_files_in_memory = add_initializer

    def _plan_options(self, symbols: set[object]) -> dict[str, Any]:
        if self.optimized_model_filepath:
            raise UnsupportedError("no optimised ONNX file is written: Model.save writes NNEF")
        switches = {option: self._entries[key] == "1" for key, option in _SWITCHES.items() if key in self._entries}
        fixed = {name: value for name, value in self._symbols.items() if name in symbols}
        # Tuning picks kernels by the clock, and they differ in their rounding.
        return switches | {"symbols": fixed, "tune": False if self.use_deterministic_compute else None}


class RunOptions:
    """Setting `terminate` ends the runs that were given these options."""

    log_severity_level, log_verbosity_level, logid, only_execute_path_to_fetches = -1, 0, "", False

    def __init__(self) -> None:
        self._entries: dict[str, str] = {}
        self._running: set[State] = set()
        self._terminate = False

    @property
    def terminate(self) -> bool:
        return self._terminate

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._terminate = value
        for state in tuple(self._running) if value else ():
            state.cancel()

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_active_adapter(self, adapter: object) -> NoReturn:
        raise UnsupportedError("LoRA adapters are not served: pass their weights as inputs")

    @contextlib.contextmanager
    def _watching(self, state: State) -> Iterator[None]:
        self._running.add(state)
        try:
            if self._terminate:
                raise CancelledError("the run's options say to terminate")
            yield
        finally:
            self._running.discard(state)
