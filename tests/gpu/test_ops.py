"""Every op and its gradient on a GPU, against the CPU, which the same records hold to Paddle."""

import importlib
import pkgutil

import jax
import pytest

from tests import records
from tests.gpu.support import ON_GPU, on_both
from tests.ops import checks, oracle
from tests.records.record import GRADIENT, VALUE

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("x64")]

_BOTH_ROUND = 2
_ONE_OF_EACH_FAMILY = [
    record
    for module in pkgutil.iter_modules(records.__path__)
    for record in getattr(importlib.import_module(f"tests.records.{module.name}"), "RECORDS", [])[
        :1
    ]
]


@pytest.mark.parametrize(
    "record", records.RECORDS if ON_GPU else _ONE_OF_EACH_FAMILY, ids=lambda record: record.name
)
def test_values_and_gradients(record):
    """All samples in the main dtype, and the typical one in single and half precision."""
    first = record.samples[0]
    cases = [(sample, record.main_dtype) for sample in record.samples]
    cases += [(first, d) for d in ("float32", "bfloat16") if d in record.dtypes and first.varies]
    samples, inputs = [sample for sample, _ in cases], [x.arrays(dtype) for x, dtype in cases]

    def run():
        jit = jax.jit if jax.default_device.value is None else checks.quick_jit
        return checks.with_gradients(record, samples, inputs, jit=jit)(inputs)

    for (sample, dtype), ours, theirs in zip(cases, *on_both(run), strict=True):
        values = [oracle.comparable(record, results) for results, _ in (ours, theirs)]
        record.assert_close(VALUE, *values, f"{dtype} {sample}", _BOTH_ROUND)
        record.assert_close(GRADIENT, ours[1], theirs[1], f"{dtype} {sample}", _BOTH_ROUND)
