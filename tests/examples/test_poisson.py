"""The Poisson example finds the conductivity."""

import re
import sys

import pytest

from examples import poisson


@pytest.mark.slow
def test_the_conductivity_is_recovered(tmp_path, monkeypatch, capsys, x32):
    monkeypatch.setattr(sys, "argv", ["poisson", "--size", "16", "--out", str(tmp_path / "a.png")])
    poisson.main()
    assert float(re.search(r"off by (\S+)%", capsys.readouterr().out)[1]) < 10
    assert (tmp_path / "a.png").stat().st_size
