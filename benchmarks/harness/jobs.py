"""Turns a case into a job for each library, and checks what the jobs return."""

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import jax
import numpy as np

from benchmarks.harness.cases import Case, Function, random_array
from benchmarks.harness.timing import Job

_TOLERANCE = 2e-5
_LOOSE_TOLERANCE = 1e-3  # Paddle and XLA's convolution add long sums one term after another.


@dataclasses.dataclass(frozen=True)
class Task:
    """A case's op, or with an `out_grad` its backward pass alone."""

    case: Case
    inputs: list[np.ndarray]
    out_grad: np.ndarray | None = None

    @property
    def name(self) -> str:
        return self.case.name + ("" if self.out_grad is None else ", gradient")

    @functools.cached_property
    def expected(self) -> list[np.ndarray]:
        job = self.numpy_job() if self.case.has_numpy else self.plain_job()
        return jax.tree.leaves(jax.device_get(job()))

    def plain_job(self) -> Job:
        return self.jax_job(functools.partial(self.case.array, jax.numpy))

    def numpy_job(self) -> Job:
        if self.out_grad is None:
            return lambda: self.case.array(np, *self.inputs)
        assert self.case.numpy_grad
        saves_out = "out" in inspect.signature(self.case.numpy_grad).parameters
        saved = {"out": self.case.array(np, *self.inputs)} if saves_out else {}
        return functools.partial(self.case.numpy_grad, self.out_grad, *self.inputs, **saved)

    def jax_program(self, function: Function) -> tuple[Function, list[np.ndarray]]:
        """A function to jit, and its arguments. Its gradients are in JAX's convention."""
        if self.out_grad is None:
            return function, self.inputs

        def backward(out_grad: jax.Array, *inputs: jax.Array) -> Any:
            return _pullback(function, *inputs)(out_grad)

        return backward, [self.out_grad.conj(), *self.inputs]

    def _jitted(self, function: Function) -> tuple[Any, list[Any]]:
        """As on a tape, a backward pass starts from what the forward pass has saved."""
        arrays = jax.device_put(self.inputs)
        if self.out_grad is None:
            return jax.jit(function), arrays
        pullback = jax.jit(functools.partial(_pullback, function))(*arrays)
        backward = jax.jit(lambda pullback, out_grad: pullback(out_grad))
        return backward, [pullback, jax.device_put(self.out_grad.conj())]

    def jax_job(self, function: Function) -> Job:
        if self.case.on_host:
            return functools.partial(function, *jax.device_put(self.inputs))
        start = self.jax_start(function)
        return lambda: jax.block_until_ready(start())

    def jax_start(self, function: Function) -> Job:
        """A job that does not wait for its result."""
        compiled, arrays = self._jitted(function)
        return functools.partial(compiled, *arrays)

    def eager_job(self) -> Job:
        arrays = jax.device_put(self.inputs)
        return lambda: jax.block_until_ready(self.case.phijax(*arrays))

    def copy_job(self, torch: Any) -> Job:
        """PyTorch's copy into one buffer, which reads and writes as many bytes as the task must."""
        compiled, arrays = self._jitted(self.case.phijax)
        sizes = compiled.lower(*arrays).compile().memory_analysis()
        read, written = sizes.argument_size_in_bytes, sizes.output_size_in_bytes
        if self.case.reads_part and self.out_grad is None:
            read = min(read, self.case.reads_part * written)
        source, target = torch.ones(2, (read + written) // 8)
        return lambda: target.copy_(source)

    def torch_job(self, torch: Any, device: str = "cpu") -> Job:
        def place(array: np.ndarray) -> Any:
            return torch.tensor(array, device=device)

        forward = functools.partial(self.case.torch, torch)
        return self._tape_job(forward, place, torch.autograd.grad, torch.Tensor.requires_grad_)

    def paddle_job(self, paddle: Any) -> Job:
        def watch(tensor: Any) -> None:
            tensor.stop_gradient = False

        forward = functools.partial(self.case.paddle, paddle)
        return self._tape_job(forward, paddle.to_tensor, paddle.grad, watch)

    def _tape_job(self, forward: Function, place: Function, grad: Function, watch: Function) -> Job:
        tensors = [place(array) for array in self.inputs]
        if self.out_grad is None:
            return lambda: forward(*tensors)
        moving = [t for t, x in zip(tensors, self.inputs, strict=True) if _is_inexact(x)]
        for tensor in moving:
            watch(tensor)
        out, out_grad = forward(*tensors), place(self.out_grad)
        return lambda: [
            _own(g, out_grad) for g in grad([out], moving, [out_grad], retain_graph=True)
        ]

    def check(self, library: str, result: Any) -> None:
        """Raises unless `result` is the expected one, within rounding of the largest value."""
        for leaf, expected in zip(jax.tree.leaves(result), self.expected, strict=True):
            actual = np.asarray(leaf.cpu() if hasattr(leaf, "cpu") else leaf)
            if self.out_grad is not None and isinstance(leaf, jax.Array):
                actual = actual.conj()
            # Indices have 32 bits in JAX, and 64 elsewhere.
            dtypes = {jax.dtypes.canonicalize_dtype(x.dtype) for x in (actual, expected)}
            same = len(dtypes) == 1 and actual.shape == expected.shape
            if same and not np.array_equal(actual, expected):
                is_loose = library == "Paddle" or not self.case.has_numpy
                tolerance = _LOOSE_TOLERANCE if is_loose else _TOLERANCE
                scale = np.abs(expected) + np.abs(expected).mean()
                same = (
                    expected.dtype.kind in "fc"
                    and (np.abs(actual - expected) <= tolerance * scale).all()
                )
            if not same:
                raise AssertionError(f"{self.name}: {library} disagrees with the reference")


def _is_inexact(x: Any) -> bool:
    return jax.numpy.issubdtype(x.dtype, jax.numpy.inexact)


def _pullback(function: Function, *inputs: jax.Array) -> Function:
    def of_inexact(*moving: jax.Array) -> Any:
        queue = iter(moving)
        return function(*(next(queue) if _is_inexact(x) else x for x in inputs))

    return jax.vjp(of_inexact, *filter(_is_inexact, inputs))[1]


def _own(gradient: Any, out_grad: Any) -> Any:
    """A contiguous gradient that shares no memory with `out_grad`."""
    if not gradient.is_contiguous():
        return gradient.contiguous()
    offset = gradient.data_ptr() - out_grad.data_ptr()
    is_shared = 0 <= offset < math.prod(out_grad.shape) * out_grad.element_size()
    return gradient.clone() if is_shared else gradient


def tasks(case: Case, make_array: Function = random_array) -> Iterator[Task]:
    inputs = list(case.adapt(*(make_array(*spec, i) for i, spec in enumerate(case.inputs))))
    yield Task(case, inputs)
    if _has_gradient(case):
        out = jax.eval_shape(jax.jit(case.phijax), *inputs)
        yield Task(case, inputs, make_array(out.dtype.name, out.shape, len(inputs)))


def lazy_tasks(cases: Iterable[Case]) -> dict[str, Callable[[], Task]]:
    """By name, what makes each task. Large inputs are drawn only when they are needed."""
    return {
        case.name + ", gradient" * i: lambda case=case, i=i: next(islice(tasks(case), i, None))
        for case in cases
        for i in range(1 + _has_gradient(case))
    }


def _has_gradient(case: Case) -> bool:
    return bool(case.numpy_grad) or not case.has_numpy


def memory_of(task: Task) -> Any:
    program, arguments = task.jax_program(task.case.phijax)
    return jax.jit(program).lower(*arguments).compile().memory_analysis()


def start_copy(traffic: int) -> Job:
    """A copy that reads and writes `traffic` bytes in all. The xor keeps XLA from eliding it."""
    return functools.partial(jax.jit(lambda x: x ^ 1), jax.numpy.ones(traffic // 8, "uint32"))
