"""Lets a repeated eager call go straight to its compiled program.

Reading arguments, and sending a Python number to the device, each cost more than a whole small
op. So both are done once for each fingerprint: all of a call but the contents of its arrays.
"""

from __future__ import annotations

import functools
import marshal
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from phijax.core.argument_mistakes import finish_op_error
from phijax.core.binding import lay_out, read_array, read_attributes, read_list
from phijax.core.conversion import NUMBER_TYPES, snapshot
from phijax.core.dtypes import canonical
from phijax.core.lending import call_on_lent, is_worth_lending
from phijax.core.parameters import read_abstract
from phijax.core.registry import Overloads, overload_for
from phijax.core.running import Plan, run_first
from phijax.core.size_arithmetic import SizeRule, compute_sizes
from phijax.core.transforms import is_within_trace, to_device
from phijax.core.tuned_call import Abstract, is_abstract
from phijax.core.variants import require
from phijax.core.width import x64

_LIMIT = 1024
_LONGEST_LIST = 64  # of numbers, that is kept as an operand
_ATOMS = frozenset((*NUMBER_TYPES, str, type(None)))
_SEQUENCES = frozenset((list, tuple))


class _Entry(NamedTuple):
    program: Callable[..., Any]
    pick_operands: Callable[[tuple[Any, ...]], Sequence[Any]]
    constants: tuple[Any, ...]


def with_dispatch_cache(
    definition: Callable[..., Any],
    plan_call: Callable[..., Plan],
    on_sizes: SizeRule | None,
    overloads: Overloads,
) -> Any:
    """A function with the signature of `definition`, which runs what `plan_call` gives."""
    cache: dict[Hashable, _Entry] = {}
    literals = _ATOMS  # Lists join once it is known that they hold no arrays, which marshal copies.

    # One more function call on the path to a cached program would show in the overhead.
    @functools.wraps(definition)
    def call(*args: Any, **kwargs: Any) -> Any:
        nonlocal literals
        values = (*args, *kwargs.values()) if kwargs else args
        parts = [x64.value, *kwargs]
        for value in values:  # Unlike ==, marshal tells 1 from 1.0 and 0.0 from -0.0.
            try:
                is_literal = type(value) in literals
                part = marshal.dumps(value, 2) if is_literal else getattr(value, "aval", None)
            except ValueError:
                part = None
            parts.append(part or _describe(value))
        key = tuple(parts)
        try:
            if entry := cache.get(key):
                program, pick_operands, constants = entry
                return program(*pick_operands(values + constants))
            if overloads and (overload := overload_for(overloads, values)):
                return overload(call, *args, **kwargs)
            if is_abstract(values):
                return _call_untraced(definition, args, kwargs)
            if on_sizes and (sizes := compute_sizes(on_sizes, call, args, kwargs)) is not None:
                return sizes
            plan = plan_call(*args, **kwargs)
            results, program = run_first(plan)
        except Exception as error:
            finish_op_error(error, definition, args, kwargs)
            raise
        if not plan.layout.has_lists:
            literals = _ATOMS | _SEQUENCES
        if all(part is not None for part in key) and (entry := _entry_for(plan, program, values)):
            if len(cache) >= _LIMIT:
                cache.clear()
            cache[key] = entry
        return results

    return call


def _call_untraced(definition: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """For the executor, which names the ops whose bodies need no JAX. Nothing is promoted."""
    layout = lay_out(definition, len(args), *kwargs)
    values = (*args, *kwargs.values(), *layout.defaults)
    operands = {}
    for name, position, kind, _ in layout.operands:
        x = operands[name] = values[position]
        if kind.cast and type(x) is float:
            x = operands[name] = np.array(x, "float32")
        for item in () if x is None else x if kind.many else [x]:
            is_ready = isinstance(item, Abstract | np.ndarray) and not (kind.cast and item.ndim)
            is_kept = is_ready and (item.dtype == "float32" or not (kind.is_promoted or kind.cast))
            require(is_kept, "it promotes")
    require(not is_abstract([values[slot[1]] for slot in layout.attributes]), "it needs values")
    return definition(**operands, **read_attributes(layout.attributes, values))


def _describe(value: Any) -> Any:
    """The fingerprint of what is neither one JAX array nor a literal, or None if it has none."""
    if _is_from_numpy(value):
        return type(value), value.dtype, value.shape
    if _is_dtype(value):
        return type(value), value
    if type(value) not in _SEQUENCES:
        return None
    if _is_plain(value):
        return marshal.dumps(value, 2)
    try:
        if np.ndarray not in map(type, value):
            return tuple([x.aval for x in value])
        return tuple([_describe(x) if _is_numeric(x) else x.aval for x in value])
    except AttributeError:
        return None


def _entry_for(plan: Plan, program: Callable[..., Any], values: tuple[Any, ...]) -> _Entry | None:
    """None, unless the fingerprint settles everything but the contents of the arrays."""
    given = dict(enumerate(values))
    for slot in plan.layout.attributes:
        value = given.get(slot.position)
        is_abstract = slot.kind.read is read_abstract and isinstance(value, Array | np.ndarray)
        if not (is_abstract or _is_plain(value) or _is_dtype(value)):
            return None
    positions: list[int] = []
    constants: list[Any] = []
    readers: list[tuple[int, Callable[[Any], Any]]] = []
    for i, (slot, operand) in enumerate(zip(plan.layout.operands, plan.operands, strict=True)):
        value, position = given.get(slot.position), slot.position
        if type(value) in NUMBER_TYPES or (value is None and operand is not None):
            # A constant placed now would belong to this trace or mesh.
            if is_within_trace() or not jax.sharding.get_abstract_mesh().empty:
                return None
            position = len(values) + len(constants)
            constants.append(to_device(operand))
        elif value is None or (_is_plain(value) and len(value) <= _LONGEST_LIST):
            position = len(values) + len(constants)
            constants.append(operand)
        elif slot.kind.many and not all(isinstance(x, Array) for x in value):
            readers.append((i, functools.partial(read_list, slot)))
        elif _is_from_numpy(value) and not slot.kind.cast:
            is_ready = type(value) is np.ndarray and value.dtype == canonical(operand.dtype)
            read = functools.partial(read_array, slot.name, slot.kind)
            readers.append((i, snapshot if is_ready else read))
        elif not (slot.kind.many or isinstance(value, Array)):
            return None
        positions.append(position)
    if readers:
        program = functools.partial(_call_on_read, program, readers)
    if any(read is snapshot and is_worth_lending(plan.operands[i]) for i, read in readers):
        program = functools.partial(call_on_lent, program)
    return _Entry(program, _picker(positions), tuple(constants))


def _call_on_read(program: Callable[..., Any], readers: list[Any], *values: Any) -> Any:
    """For a call with NumPy arrays, which are copied or narrowed each time."""
    operands = list(values)
    for i, read in readers:
        operands[i] = read(operands[i])
    return program(*operands)


def _is_plain(value: Any) -> bool:
    """Whether marshal records the type of every part: it takes NumPy's integers for bytes."""
    if type(value) in _SEQUENCES:
        return NUMBER_TYPES.issuperset(map(type, value))
    return type(value) in _ATOMS


def _is_from_numpy(value: Any) -> bool:
    """Not a subclass of its arrays, which may mean something else."""
    return _is_numeric(value) or isinstance(value, np.generic)


def _is_numeric(value: Any) -> bool:
    """An array of objects holds symbolic sizes, and what an op does with it depends on them."""
    return type(value) is np.ndarray and not value.dtype.hasobject


def _is_dtype(value: Any) -> bool:
    return isinstance(value, type | np.dtype)


def _picker(positions: list[int]) -> Callable[[tuple[Any, ...]], tuple[Any, ...]]:
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return operator.itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))
