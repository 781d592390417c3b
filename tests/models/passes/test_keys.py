"""Each random op gets its key."""

from phijax.model.passes.keys import thread_keys
from phijax.model.passes.single_assignment import single_assignment
from tests.models.passes.support import statements


def test_keys(b):
    x = b.input("x", (2,))
    y = b.dropout(x=b.dropout(x=b.dropout(x=x), seed=7, fix_seed=True), is_test=True)
    assert statements(single_assignment(thread_keys(b.graph(y)))) == [
        "key'1, key'2 = next_key(key=key)",
        "v0 = dropout(x=x, key=key'2)",
        "key'3 = seeded_key(seed=7)",
        "v1 = dropout(x=v0, seed=7, fix_seed=True, key=key'3)",
        "v2 = dropout(x=v1, is_test=True)",
        "gives v2",
    ]
