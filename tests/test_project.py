"""The documented examples run, and imports point one way."""

import ast
import os
import re
import shlex
import shutil
import subprocess
import sys

import pandas as pd
import pytest

from bayesgs.cli import main
from conftest import ROOT

FOLDERS = ("docs", "models", "diagnostics")
PAGES = [ROOT / "README.md", *(x for name in FOLDERS for x in sorted((ROOT / name).glob("*.md")))]
LAYERS = """errors files memory terminal data samplers models diagnostics
assembly description planning store
judging fast_chains sampling plain_pymc results checking display saving fit restricted reml model
loading steps recipes ibcf datasets
evaluation testing cli"""


def found(pattern):
    return [
        pytest.param(text, id=page.name)
        for page in PAGES
        for text in re.findall(pattern, page.read_text(encoding="utf-8"))
    ]


@pytest.fixture
def in_a_clone(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("in_a_clone")
@pytest.mark.filterwarnings("error::bayesgs.BayesGSWarning")
@pytest.mark.parametrize("code", found(r"(?s)```python\n(.*?)```"))
def test_python_examples_run_without_warnings(code):
    exec(code, {})


@pytest.mark.usefixtures("in_a_clone")
@pytest.mark.parametrize("command", found(r"bayesgs (fit --phenotypes .*)"))
def test_commands_recover_the_simulated_values(command):
    assert main([*shlex.split(command), *["--seed=1"] * ("--seed" not in command)]) == 0
    truth = pd.read_csv("examples/true_values.csv", index_col="line")["true_value"]
    table = pd.read_csv("results/breeding_values.csv", index_col="line")
    table = table[table["trait"] == "yield"] if "trait" in table else table
    assert table["mean"].corr(truth) > 0.8


@pytest.mark.usefixtures("in_a_clone")
@pytest.mark.parametrize("command", found(r"(?m)^bayesgs ((?:cv|simulate) --.*)"))
def test_other_commands_run(command):
    assert main(shlex.split(command)) == 0


def test_imports_point_one_way():
    layers, upward = LAYERS.split(), []
    for path in (ROOT / "bayesgs").rglob("*.py"):
        own = path.relative_to(ROOT / "bayesgs").parts[0].removesuffix(".py")
        for node in ast.parse(path.read_text(encoding="utf-8")).body:
            module = getattr(node, "module", None) or ""
            if module.startswith("bayesgs.") and not own.startswith("__"):
                upward += [(path.name, module)] * (
                    layers.index(module.split(".")[1]) > layers.index(own)
                )
    assert not upward


def test_the_run_that_compiles_makes_the_draws_of_later_ones(tmp_path):
    command = [sys.executable, "-m", "bayesgs", "fit", "--trait=yield", "--method=BayesB"]
    command += ["--phenotypes=examples/phenotypes.csv", "--genotypes=examples/markers.csv"]
    command += ["--random=env:block", "--seed=1", "--no-report", f"--out={tmp_path}/out"]
    results = set()
    for _ in range(2):
        cache = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        subprocess.run(command, cwd=ROOT, env=os.environ | cache, check=True)
        results.add((tmp_path / "out" / "breeding_values.csv").read_text())
    assert len(results) == 1
