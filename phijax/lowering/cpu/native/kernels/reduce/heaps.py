"""Binary heaps of 64-bit keys, with the least one first."""

from phijax.lowering.cpu.native import language as nl


def push(heap: nl.Pointer, size: nl.Int, key: nl.Int) -> None:
    hole = nl.Var(size)

    def parent() -> nl.Int:
        return nl.maximum(hole.value - 1, 0) // 2

    heap.write(size, key)
    for _ in nl.loop_while(lambda: heap.read(parent()) > key):
        heap.write(hole.value, heap.read(parent()))
        hole.value = parent()
        heap.write(hole.value, key)


def replace_least(heap: nl.Pointer, size: nl.Int, key: nl.Int) -> None:
    """The hole sinks to a leaf, with no branch to mispredict, and the key seldom rises far."""
    hole = nl.Var(0)
    for _ in nl.loop_while(lambda: 2 * hole.value + 1 < size):
        left = 2 * hole.value + 1
        right = nl.minimum(left + 1, size - 1)
        a, b = heap.read(left), heap.read(right)
        heap.write(hole.value, nl.minimum(a, b))
        hole.value = nl.select(b < a, right, left)
    push(heap, hole.value, key)


def sort_negated(heap: nl.Pointer, size: nl.Int) -> None:
    """Leaves the keys in its place, negated and with the least of those first."""
    for i in nl.loop(size):
        last, least = size - 1 - i, heap.read(0)
        replace_least(heap, last, heap.read(last))
        heap.write(last, -least)
