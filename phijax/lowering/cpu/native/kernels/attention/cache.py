"""Writes keys and values into their cache in place, and attends to them where they lie."""

from jax import ShapeDtypeStruct

from phijax.definitions.attention import Attended
from phijax.definitions.attention_scores import Options, Scoring
from phijax.definitions.cache import attend_to_cache, write_cache
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.attention.forward import attention


@nl.planner(attend_to_cache, "floats")
def _attend(result: Attended, q: nl.Tensor, cache: nl.Tensor, scoring: Scoring) -> Attended:
    both = cache.reshape(-1, cache.shape[3], 1, cache.shape[4])
    return attention(result, q, both, both, scoring, Options())


@nl.planner(write_cache, "floats")
def _write(
    result: ShapeDtypeStruct, cache: nl.Tensor, new: nl.Tensor, steps: nl.Tensor
) -> nl.Tensor:
    tasks = nl.count_tasks(new.shape[0] * new.shape[1], new.size / 4)
    return _write_cache(cache, new, steps, out=result, tasks=tasks, aliases={0: 0})


@nl.kernel
def _write_cache(
    task: nl.Task, _: nl.Buffer, new: nl.Buffer, steps: nl.Buffer, cache: nl.Buffer
) -> None:
    (batch, tokens, _two, groups, depth), capacity = new.shape, cache.shape[3]
    for number, example, token in nl.each_pair(*task.share(batch * tokens), tokens):
        step = steps.read(example)
        with nl.when((step >= 0) & (step + token < capacity)):
            for half in range(2):
                for group in nl.loop(groups):
                    source = new.widened() + ((number * 2 + half) * groups + group) * depth
                    line = ((half * batch + example) * groups + group) * capacity + step + token
                    nl.copy_row(source, cache.widened() + line * depth, depth)
