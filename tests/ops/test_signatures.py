"""Names, order and defaults of parameters, against Paddle's own headers and functions."""

import inspect
import re
from pathlib import Path

import numpy as np

import phijax as px
from docs.left_out import KINDS, ONLY_IN_MODELS
from phijax.model.dialect.operations import FUNCTIONS
from phijax.model.formats.pir import reader
from phijax.model.formats.statements import assembly, legacy_names

_RENAMED = {"lambda_": "lambda", "from_": "from"}
_ONLY_IN_GRAPHS = ("quantize_linear", "dequantize_linear", "fused_attention", "fused_feedforward")
_ONLY_IN_GRAPHS += ("lars_momentum_",)
# Where the kernel's parameter is not the Python function's of the same name.
_OTHER_DEFAULTS = {
    ("var", "correction"): "None lets `unbiased` decide",
    ("std", "correction"): "None lets `unbiased` decide",
}


def parameters(op):
    return [p for p in inspect.signature(op).parameters.values() if p.kind != p.KEYWORD_ONLY]


def in_graphs(paddle, name):
    """The parameters of an op that has no function in Phi's API, from the builder of its node."""
    header = Path(paddle.__file__).parent / "include/paddle/fluid/pir/dialect/operator/ir/pd_op.h"
    text = header.read_text("utf-8").partition(f'"pd_op.{name}"')[2]
    return re.sub(r"=[^,]*|_\b", "", re.search(r"Build\(.*?&argument, (.*)\);", text)[1])


def test_parameters_are_those_of_phi(paddle):
    folder = Path(paddle.__file__).parent / "include/paddle/phi/api/include"
    header = "".join((folder / name).read_text("utf-8") for name in ("fused_api.h", "api.h"))
    declared = dict(re.findall(r"PADDLE_API [^\n]*? (\w+)\(([^\n]*)\);", header))
    declared["linear"] = "x, weight, bias"  # Its binding is written by hand.
    declared |= {name: in_graphs(paddle, name) for name in _ONLY_IN_GRAPHS}
    for name in px.ops.__all__:
        text = (declared.get(name) or declared[f"{name}_"]).split(", paddle::optional<Tensor*>")[0]
        text = re.sub(r"<[^<>]*>", "", re.sub(r"<[^<>]*>", "", re.sub(r"<[^<>]*>", "", text)))
        text = re.sub(r"\{[^{}]*\}", "", text)
        theirs = [part.split(" = ")[0].split()[-1] for part in text.split(", ")]
        ours = [_RENAMED.get(p.name, p.name) for p in parameters(getattr(px, name))]
        assert ours == [part for part in theirs if part != "predefined_out"], name


def test_the_docs_list_every_op_that_is_left_out(paddle):
    def declared(pattern, *headers):
        folder = Path(paddle.__file__).parent / "include/paddle"
        names = re.findall(pattern, "".join((folder / x).read_text("utf-8") for x in headers))
        forms = r"_grad_*(_s[pr]|_dense_s[pr])?_?$|_s[pr]_?$|_intermediate$"  # of another op
        return {name.rstrip("_") for name in names if not re.search(forms, name)}

    function, api = r"PADDLE_API [^\n]*? (\w+)\(", "phi/api/include/{}api.h"
    theirs = declared(function, *map(api.format, ("", "fused_", "strings_")))
    graphs = (f"fluid/pir/dialect/operator/ir/{name}_op.h" for name in ("pd", "manual"))
    theirs |= declared(r'"pd_op\.(\w+)"', *graphs)
    listed = [name for kind in KINDS for name in kind.names.split()]
    assert len(listed) == len(set(listed))
    assert set(listed) == theirs - set(px.ops.__all__)
    assert declared(function, api.format("sparse_")) <= set(px.sparse.__all__)
    known = {*FUNCTIONS, *assembly._COPIES, *reader._RENAMED, *legacy_names.OPS}
    assert (known | {"data", "feed", "fetch"}) & set(listed) == set(ONLY_IN_MODELS.names.split())


def test_defaults_are_those_of_the_python_functions(paddle):
    compared = {}
    for name in px.ops.__all__:
        modules = (paddle.nn.functional, paddle, paddle.linalg, paddle.signal)
        function = next(
            (getattr(m, name) for m in modules if inspect.isfunction(getattr(m, name, None))), None
        )
        theirs = inspect.signature(function).parameters if function else {}
        for ours in parameters(getattr(px, name)):
            default = theirs[ours.name].default if ours.name in theirs else None
            if default not in (None, ours.empty) and (name, ours.name) not in _OTHER_DEFAULTS:
                own = 0 if ours.default == () else ours.default  # no output padding
                compared[name, ours.name] = np.array_equal(np.ravel(own), np.ravel(default))
    assert len(compared) > 90
    assert [key for key, is_same in compared.items() if not is_same] == []
