"""The one place that chooses between a definition and its variants."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, overload

import jax
from jax import Array, lax

from phijax.core.choices import NONE_APPLIES, Verdict, report
from phijax.core.dtypes import widen_half, widened
from phijax.core.errors import Declined
from phijax.core.mode import mode_context
from phijax.core.opaque import call_native, call_opaque
from phijax.core.sharding import on_one_device
from phijax.core.splits import Splits, split_axes
from phijax.core.tuned_call import Call, Kernel, is_abstract, split_call
from phijax.core.variants import RULES, UNWRITTEN, VARIANTS, Family, require, variant_for
from phijax.core.vmap_folding import Batched, fold_into_batch

F = TypeVar("F", bound=Callable[..., Any])


@overload
def tuned(definition: F, /) -> F: ...
@overload
def tuned(
    *,
    result: Callable[..., Any],
    batched: Batched = ...,
    splits: Splits = ...,
    transpose: Callable[..., Array] = ...,
    widens: bool = ...,
) -> Callable[[F], F]: ...
def tuned(
    definition: Callable[..., Any] | None = None,
    /,
    *,
    result: Callable[..., Any] | None = None,
    batched: Batched = (),
    splits: Splits | None = None,
    transpose: Callable[..., Array] | None = None,
    widens: bool = False,
) -> Any:
    """Lets the variants that are registered for a function stand in for it.

    Its arguments and its result may be any pytrees. Whatever is not an array is static.

    Args:
        definition: The plain mathematics.
        result: Gives the shape and dtype of the result from the same arguments. With it, the
            function may have a native variant, and is traced only where it runs.
        batched: The parameters whose arrays have the result's first axis, along which examples
            are independent. `jax.vmap` over these gives a native variant a larger batch. If they
            depend on the arguments, as on an `axis`, this is a function of those.
        splits: Gives, from the arguments, the axes along which devices can share out the work of
            a native variant. By default that is the first axis of the `batched` parameters.
        transpose: For a product, which is linear in each of its arrays. It takes a cotangent and
            then the arguments, with a `ShapeDtypeStruct` for the array whose cotangent it gives.
        widens: Whether half precision is computed as float32, and rounded to the result's dtype.
            A native variant may do that as it reads and writes. The others see only float32.
    """
    if definition is None:
        return functools.partial(
            tuned, result=result, batched=batched, splits=splits, transpose=transpose, widens=widens
        )
    signature = inspect.signature(definition)
    VARIANTS[definition] = {}

    @functools.wraps(definition)
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        if result and is_abstract(args):
            types = result(*args, **kwargs)
            require(all(x.size for x in jax.tree.leaves(types)), "a size is 0")
            return variant_for(definition, "native").function(types, *args, **kwargs)
        call, arrays = split_call(definition, signature.bind(*args, **kwargs), result)
        otherwise = functools.partial(_call_in_xla, call)
        if widens and any(widened(x.dtype) != x.dtype for x in arrays):
            otherwise = functools.partial(_call_widened, dispatch, call)
        is_native = result is not None and bool(_reason("native", call, "cpu"))
        if not (_has_sizes(call) and (is_native or transpose)):
            return call.as_result(otherwise(*arrays))
        fold = functools.partial(fold_into_batch, dispatch, call, batched)
        axes = functools.partial(split_axes, call, splits, batched)
        results = call_native(call, otherwise, fold, transpose, axes, arrays, is_native)
        return call.as_result(results)

    return dispatch


def _call_widened(function: Callable[..., Any], call: Call, *arrays: Array) -> list[Array]:
    results = jax.tree.leaves(call.apply(function, list(map(widen_half, arrays))))
    return [x.astype(own.dtype) for x, own in zip(results, call.results, strict=True)]


def _call_in_xla(call: Call, *arrays: Array) -> list[Array]:
    """The definition, or on each platform the variant that takes the call."""
    is_interpreted = mode_context.value == "interpret"
    verdicts, branches = {}, {}
    for platform in ["default"] if is_interpreted else ["cpu", "cuda", "default"]:
        verdicts[platform], branch = _choose(call, arrays, platform)
        if branch:
            branches[platform] = branch
    report(call, verdicts)
    default = branches.pop("default", call.plain)
    if not branches:
        return default(*arrays)
    results: list[Array] = lax.platform_dependent(*arrays, default=default, **branches)
    return results


def _choose(call: Call, arrays: Sequence[Array], platform: str) -> tuple[Verdict, Kernel | None]:
    """The variant that takes the call; None stands for the definition."""
    if not _has_sizes(call):
        return ("xla", "a size is symbolic or 0"), None
    if mode_context.value == "xla":
        return ("xla", "the mode is xla"), None
    refusals: list[str] = []
    for family in RULES:
        if family != "native" and (reason := _reason(family, call, platform)):
            try:
                return (family, "; ".join([*refusals, reason])), _prepare(call, arrays, family)
            except Declined as refusal:
                if (family, str(refusal)) != ("cpu", UNWRITTEN):  # Few have one beside a kernel.
                    refusals.append(f"no {family} variant: {refusal}")
    return ("xla", "; ".join(refusals) or NONE_APPLIES), None


def _reason(family: Family, call: Call, platform: str) -> str | None:
    return RULES[family](call, mode_context.value, platform)


def _has_sizes(call: Call) -> bool:
    sizes = [size for x in (*call.operands, *call.results) for size in x.shape]
    return all(isinstance(size, int) and size for size in sizes)


def _prepare(call: Call, arrays: Sequence[Array], family: Family) -> Kernel:
    """Traces the variant once, which is its chance to decline."""
    function, is_opaque, _ = variant_for(call.definition, family)
    branch = call.through(function)
    if not is_opaque:
        jax.eval_shape(branch, *arrays)
        return branch
    with on_one_device():
        jax.eval_shape(branch, *call.operands)
    return functools.partial(call_opaque, call, branch)
