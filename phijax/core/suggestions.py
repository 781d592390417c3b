"""What a caller probably meant by a name that does not exist, or a call that does not bind."""

import difflib
import inspect
from collections.abc import Callable, Collection, Iterable
from typing import Any

from phijax.core.tracebacks import mistake

# Each line has the words of Phi, Paddle's Python, NumPy, PyTorch and JAX for one thing.
_SAME_KEYWORDS = """
    x input inputs a arr array arrays tensors
    y other b
    axis axes dim dims
    axis1 dim1
    axis2 dim2
    perm axes dims
    keepdim keepdims
    filter weight kernel
    scale weight gamma scale_factor
    paddings padding pad pad_width
    epsilon eps
    shape size newshape
    out_size output_size size
    value pad_value fill_value constant_values
    index indices
    label labels target
    min low minval a_min
    max high maxval a_max
    end stop
    repeat_times repeats reps
    sections num num_or_sections
    p rate dropout dropout_p dropout_prob
    learning_rate lr
    coeff weight_decay
    place device
    key rng generator seed
"""

_NO_MUTATION = "Arrays never change, so use the result"
_OTHER_KEYWORDS = {
    "name": "Ops have no names, so leave it out",
    "out": _NO_MUTATION,
    "inplace": _NO_MUTATION,
    "bias": "Add the bias to the result",
    "requires_grad": "jax.grad chooses what is differentiated",
    "stop_gradient": "jax.grad chooses what is differentiated",
}

# Phi's name, and then those of other libraries.
_SAME_OPS = """
    arange range
    argsort sort
    asarray array tensor to_tensor
    bilinear_interp interpolate resize upsample
    cast astype
    clip clamp
    concat cat concatenate
    cross_entropy_with_softmax cross_entropy softmax_with_cross_entropy
    divide div true_divide
    equal eq
    expand broadcast_to
    flash_attn scaled_dot_product_attention dot_product_attention
    gaussian normal randn
    greater_than greater gt
    inverse inv
    less_than less lt
    matmul mm
    multiply mul
    pool2d max_pool2d avg_pool2d adaptive_avg_pool2d adaptive_max_pool2d
    pool3d max_pool3d avg_pool3d adaptive_avg_pool3d adaptive_max_pool3d
    pow power
    remainder mod
    reshape view
    split_with_num chunk
    subtract sub
    transpose permute
    uniform rand
    unsqueeze expand_dims
"""


def did_you_mean(name: str, known: Collection[str], synonyms: str = "") -> str:
    """A sentence with the one of `known` that means what `name` does or is spelt like it, or ""."""
    groups = (line.split() for line in synonyms.splitlines())
    found = [word for group in groups if name in group for word in group if word in known]
    found = found or difflib.get_close_matches(name.lower(), known, 1, cutoff=0.7)
    return f"Did you mean {found[0]!r}?" if found else ""


def no_such_op(module: str, name: str, known: Collection[str]) -> AttributeError:
    """The error for a name that a package of ops lacks."""
    advice = did_you_mean(name, known, _SAME_OPS)
    if name.endswith("_") and name[:-1] in known:
        advice = f"There are no in-place ops. Use the result of {name[:-1]!r}."
    elif "1d" in name and (planar := did_you_mean(name.replace("1d", "2d"), known, _SAME_OPS)):
        advice = f"Phi treats a sequence as an image with one row. {planar}"
    elif name.endswith("_grad") and module != "phijax.grad":
        advice = "Gradient kernels are in phijax.grad, and jax.grad differentiates any op."
    message = f"module {module!r} has no attribute {name!r}. {advice}".strip()
    return mistake(AttributeError(message, name=name))  # With `name`, Python adds no guess.


def why_unbound(function: Callable[..., Any], count: int, keywords: Iterable[str]) -> str | None:
    """What is wrong with `count` positional arguments and these keywords, if anything is."""
    signature, keywords = inspect.signature(function), list(keywords)
    try:
        signature.bind(*range(count), **dict.fromkeys(keywords))
        return None
    except TypeError as error:
        problem = f"{error}."
    names = signature.parameters
    if unknown := [keyword for keyword in keywords if keyword not in names]:
        advice = _instead_of(unknown[0], [name for name in names if name not in keywords])
        problem = f"got an unexpected keyword argument {unknown[0]!r}. {advice}".strip()
    bare = [p.replace(annotation=p.empty, default=p.empty) for p in names.values()]
    return f"{function.__name__}: {problem} It takes {inspect.Signature(bare)}."


def _instead_of(keyword: str, names: list[str]) -> str:
    if keyword in ("train", "training") and "is_test" in names:
        return "Pass its opposite as 'is_test'."
    if keyword in _OTHER_KEYWORDS and not any(name.endswith(f"_{keyword}") for name in names):
        return f"{_OTHER_KEYWORDS[keyword]}."
    return did_you_mean(keyword, names, _SAME_KEYWORDS)
