"""Writes new keys and values into their cache, in place."""

from jax import ShapeDtypeStruct

from phijax.definitions.cache import write_cache
from phijax.lowering.cpu.native import language as nl


@nl.planner(write_cache, "floats")
def _plan(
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
