"""What the tests of passes share."""

import re
import textwrap

from phijax.lowering.backends import backend_for
from phijax.model.passes import elementwise


def fuse_elementwise(graph):
    return elementwise.fuse_elementwise(graph, backend_for("cpu"))


def statements(graph):
    """The printed graph, without types, attributes and the lines for parameters."""
    lines = [line for line in str(graph).splitlines()[1:] if "takes" not in line]
    text = re.sub(r": \w+\[[^]]*\]", "", textwrap.dedent("\n".join(lines)))
    return text.splitlines()


def ops_of(graph):
    return [node.op for node in graph.body.walk()]
