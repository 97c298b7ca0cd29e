"""Pedigrees, single-step, and relationships that are not additive."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesgs as gs
from bayesgs.cli import main
from simulated import markers, records, term

pytestmark = pytest.mark.filterwarnings("ignore::bayesgs.BayesGSWarning")


def tabular(rows, ploidy=2):
    """Return A by the tabular method, for rows of (line, mother, father) in any order."""
    parents, order = {line: own for line, *own in rows}, {}

    def visit(line):
        if line is not None and line not in order:
            for parent in parents.get(line, ()):
                visit(parent)
            order[line] = len(order)

    for line in parents:
        visit(line)
    a = np.zeros((len(order) + 1,) * 2)  # the last row is an unknown parent's
    for line, i in order.items():
        s, d = (order.get(parent, -1) for parent in parents.get(line, (None, None)))
        a[i, :i] = a[:i, i] = (a[s, :i] + a[d, :i]) / 2
        inbred = sum(max(a[k, k] - 1, 0) for k in (s, d)) / (ploidy - 1)
        a[i, i] = 1 + a[s, d] / 2 + (ploidy - 2) / 4 * inbred
    return pd.DataFrame(a[:-1, :-1], list(order), list(order))


def random_rows(size, seed):
    rng = np.random.default_rng(seed)
    parents = [[f"L{k}" if k >= 0 else None for k in rng.integers(-2, i, 2)] for i in range(size)]
    return [(f"L{i}", *parents[i]) for i in rng.permutation(size) if i != 1 or size < 3]


@given(st.integers(1, 25), st.sampled_from([2, 4]), st.integers(0, 10**6))
def test_any_pedigree_equals_the_tabular_method(size, ploidy, seed):
    rows = random_rows(size, seed)
    pedigree, wanted = gs.Pedigree(pd.DataFrame(rows), ploidy), tabular(rows, ploidy)
    some = wanted.index[::-2]
    np.testing.assert_allclose(pedigree.kinship(some), wanted.loc[some, some], atol=1e-12)
    np.testing.assert_allclose(
        1 + (ploidy - 1) * pedigree.inbreeding[wanted.index], np.diag(wanted)
    )


@pytest.mark.parametrize("name", ["pine", "potato_pedigree"])
def test_real_pedigrees_equal_the_tabular_method(shared, name):
    path = shared / "data" / name / "pedigree.csv"
    table = pd.read_csv(path, dtype=str, keep_default_na=False).astype(object)
    wanted = tabular([[None if x in ("0", "NA") else x for x in row] for row in table.to_numpy()])
    np.testing.assert_allclose(gs.read_pedigree(path).kinship(wanted.index), wanted, atol=1e-12)


@pytest.mark.parametrize(
    "text",
    [
        "id,sire,dam\n007,b,a\nself,007,007\n",
        "Sex;Dam;Sire;Animal\nF;a;b;007\nM;007;007;self\nF;0;NA;a\nF;a;b;007\n",
        "self 007 007\n007 a b\na 0 0\n",
    ],
)
def test_pedigree_files_as_people_keep_them(tmp_path, text):
    (tmp_path / "x.csv").write_text(text)
    pedigree = gs.read_pedigree(tmp_path / "x.csv")
    assert pedigree.inbreeding.to_dict() == {"a": 0, "b": 0, "007": 0, "self": 0.5}


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (["abx", "bcx", "cax"], "loop.*'a'.*'[bc]'.*'[bc]'"),
        (["aax"], "loop.*'a' → 'a'"),
        (["abc", "abd"], "'a' have several rows"),
    ],
)
def test_impossible_pedigrees_are_named(rows, cause):
    with pytest.raises(gs.DataError, match=cause):
        gs.Pedigree(pd.DataFrame([[*row] for row in rows]))


def test_single_step_has_the_known_inverse_and_the_pedigrees_scale():
    pedigree, frame = gs.Pedigree(pd.DataFrame(random_rows(20, 1))), markers(20, 50)[12:]
    h, a = gs.single_step(pedigree, frame, blend=0.1), pedigree.kinship()
    typed = h.index.isin(frame.index)
    excess = np.linalg.inv(h) - np.linalg.inv(a)
    blocks = [x.loc[typed, typed].to_numpy() for x in (h, a)]
    np.testing.assert_allclose(excess[~typed], 0, atol=1e-8)
    np.testing.assert_allclose(
        excess[typed][:, typed], np.linalg.inv(blocks[0]) - np.linalg.inv(blocks[1]), atol=1e-8
    )
    for size in (np.trace, np.mean):
        assert size(blocks[0]) == pytest.approx(size(blocks[1]))
    g = gs.kinship(frame).loc[h.index[typed], h.index[typed]].to_numpy()
    assert np.corrcoef((blocks[0] - 0.1 * blocks[1]).ravel(), g.ravel())[0, 1] == pytest.approx(1)


def test_the_other_kinships_are_the_published_ones():
    frame = markers(12, 30)
    x, p = frame.to_numpy(), frame.mean().to_numpy() / 2
    w = np.choose(x.astype(int), [-2 * p**2, 2 * p * (1 - p), -2 * (1 - p) ** 2])
    np.testing.assert_allclose(
        gs.kinship(frame, "dominance"), w @ w.T / np.sum((2 * p * (1 - p)) ** 2), atol=1e-12
    )
    np.testing.assert_allclose(gs.kinship(frame, "epistasis"), gs.kinship(frame) ** 2)
    squares = np.sum((x[:, None] - x) ** 2, axis=2)
    wanted = np.exp(-2 * squares / squares[np.triu_indices(12, 1)].mean())
    np.testing.assert_allclose(gs.kinship(frame, "gaussian", bandwidth=2), wanted)
    tetraploid = pd.DataFrame(np.random.default_rng(0).binomial(4, 0.3, (400, 300)))
    assert np.diag(gs.kinship(tetraploid, "dominance")).mean() == pytest.approx(1, abs=0.03)
    with pytest.raises(gs.DataError, match="heterozygous"):
        gs.kinship(frame.replace(1, 2), "dominance")


@pytest.mark.parametrize(
    "make", [gs.Dominance, gs.Epistasis, gs.RKHS, lambda x: gs.RKHS(x, bandwidth=[0.5, 3])]
)
def test_derived_kernels_are_saved_and_predict_twins_as_their_twins(make, tmp_path):
    frame = markers(30, 25, missing=0.05)
    data = records(frame, 90, 0)
    gs.Model(data, "y", [gs.Fixed("env"), term("GBLUP", frame), make(gs.Genotypes(frame))]).fit(
        200, seed=1
    ).save(tmp_path / "fit.nc")
    fit, rows = gs.load(tmp_path / "fit.nc"), data[:8]
    twins = fit.predict(
        rows.assign(line="twin of " + rows.line), frame.rename(index="twin of {}".format)
    )
    np.testing.assert_allclose(twins[["mean", "sd"]], fit.predict(rows)[["mean", "sd"]], atol=2e-3)


def test_rkhs_and_dominance_find_what_gblup_misses():
    frame, rng = markers(150, 8), np.random.default_rng(0)
    data = pd.DataFrame(
        {"line": frame.index, "y": (frame == 1).sum(axis=1).to_numpy() + rng.normal(0, 0.5, 150)}
    )
    terms = {"GBLUP": [gs.GBLUP(frame.pipe(gs.Genotypes))], "RKHS": [term("RKHS", frame)]}
    terms["dominance"] = [*terms["GBLUP"], gs.Dominance(frame)]
    models = {name: gs.REML(gs.Model(data, "y", own)) for name, own in terms.items()}
    accuracy = (
        gs.cross_validate(models, gs.KFold(3), cores=1).summary().set_index("model")["pearson"]
    )
    assert accuracy["GBLUP"] < 0.3 < 0.6 < accuracy["RKHS"] < accuracy["dominance"]


def test_the_command_line_fits_single_step(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame, rows = markers(30, 40), random_rows(30, 2)
    pd.DataFrame(rows, columns=["id", "sire", "dam"]).to_csv("pedigree.csv", index=False)
    frame[15:].to_csv("markers.csv", index_label="line")
    (data := records(frame)).to_csv("trial.csv", index=False)
    given = "--phenotypes trial.csv --genotypes markers.csv --pedigree pedigree.csv --trait y"
    assert main(f"fit {given} --reml --no-report --out out".split()) == 0
    h = gs.single_step(gs.read_pedigree("pedigree.csv"), frame[15:])
    wanted = (
        gs.Model(data, "y", [gs.Fixed("env"), gs.GBLUP(h)]).fit_reml().breeding_values()["mean"]
    )
    found = pd.read_csv("out/breeding_values.csv", index_col="line")["mean"]
    np.testing.assert_allclose(found[wanted.index], wanted, atol=1e-4)


def test_headings_say_which_column_is_which():
    rows = [("s", "d", "a"), ("s", "e", "b")]
    pedigree = gs.Pedigree(pd.DataFrame(rows, columns=["Sire_ID", "Dam ID", "Animal_ID"]))
    assert pedigree.kinship().loc["a", "b"] == 0.25
    with pytest.raises(gs.DataError, match="both parents"):
        gs.Pedigree(pd.DataFrame(rows, columns=["id", "sire", "sex"]))


def test_the_line_is_found_under_the_heading_gid():
    columns = {"entry": [1, 2, 3], "GID": [*"ABC"], "mother": [0, 0, "A"], "father": [0, 0, "B"]}
    assert gs.Pedigree(pd.DataFrame(columns)).kinship().loc["A", "C"] == 0.5
