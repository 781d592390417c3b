"""Turns emitted IR into object code with llvmlite, and loads that into the process for good."""

import functools
import hashlib
import inspect
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from phijax.lowering.cpu.native import disk_cache
from phijax.lowering.cpu.native.builder import Module
from phijax.lowering.cpu.native.disk_cache import ObjectFile
from phijax.lowering.cpu.native.ffi import emit_runtime
from phijax.lowering.cpu.native.target import Target, host

lock = threading.RLock()
_addresses: dict[str, int] = {}


def symbol_for(function: Callable[..., Any], target: Target, *arguments: object) -> str:
    """A name that follows from everything that decides the code, and is known before emitting."""
    described = repr((function.__module__, function.__qualname__, target, arguments))
    if " at 0x" in described or function.__closure__:
        raise TypeError(f"{function.__name__}: expected arguments that their repr describes")
    content = _package_digest() + _file_digest(inspect.getfile(function)) + described.encode()
    return f"phijax_{function.__name__.strip('_')}_{hashlib.sha256(content).hexdigest()[:24]}"


def build(name: str, target: Target, emit: Callable[[Module, str], None]) -> int:
    """The address of a function that `emit` defines, or 0 if the target does not run."""
    with lock:
        if name not in _addresses and not (target.runs and _load_cached(name)):
            module = Module(target)
            emit(module, name)
            entry = ObjectFile(_compile(module), tuple(module.needs))
            if target.runs:
                disk_cache.write(name, entry)
            _addresses[name] = _load(name, entry) if target.runs else 0
        return _addresses[name]


@functools.cache
def can_run() -> bool:
    """Loads the runtime, which fails where llvmlite is missing or memory may not be executable."""
    if (target := host()) is None:
        return False
    try:
        _llvm().check_jit_execution()
        return bool(build(symbol_for(emit_runtime, target), target, emit_runtime))
    except (OSError, RuntimeError):
        return False


def _load_cached(name: str) -> bool:
    entry = disk_cache.read(name)
    if entry is None or not all(need in _addresses or _load_cached(need) for need in entry.needs):
        return False
    _addresses[name] = _load(name, entry)
    return True


def _load(name: str, entry: ObjectFile) -> int:
    engine = _engine()
    engine.add_object_file(_llvm().ObjectFileRef.from_data(entry.code))
    engine.finalize_object()
    return int(engine.get_function_address(name))


def _compile(source: Module) -> bytes:
    llvm, machine = _llvm(), _machine(source.target)
    with llvm.parse_assembly(str(source)) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        # Kernels are unrolled and vectorised as written, so a few passes do what -O2 would.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.PipelineTuningOptions(1)))
        return bytes(machine.emit_object(module))


@functools.cache
def _llvm() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


@functools.cache
def _machine(target: Target) -> Any:
    return _new_machine(target)


def _new_machine(target: Target) -> Any:
    if not target.runs:  # LLVM's other back ends take 9 MB.
        _llvm().initialize_all_targets()
        _llvm().initialize_all_asmprinters()
    family = _llvm().Target.from_triple(target.triple)
    return family.create_target_machine(target.cpu, target.features, opt=2, jit=True)


@functools.cache
def _engine() -> Any:
    """One linker for all object files, so that they can call each other."""
    target = host()
    assert target is not None
    empty = _llvm().parse_assembly("")
    engine = _llvm().create_mcjit_compiler(empty, _new_machine(target))
    engine.remove_module(empty)  # Compiling it would load LLVM's code generator for cached kernels.
    return engine


@functools.cache
def _package_digest() -> bytes:
    import llvmlite

    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return b"".join([llvmlite.__version__.encode(), *(_file_digest(str(p)) for p in sources)])


@functools.cache
def _file_digest(path: str) -> bytes:
    try:
        return hashlib.sha256(Path(path).read_bytes()).digest()
    except OSError:  # Without a source to tell versions apart, no other process may share the code.
        return os.urandom(16)
