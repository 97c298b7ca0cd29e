"""Lines that a fit never saw are predicted as if they had been in it without records."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayesgs as gs
import formats
from bayesgs.testing.agreement import Z_LIMIT
from simulated import METHODS, markers, network, records, term

pytestmark = pytest.mark.filterwarnings("ignore::bayesgs.BayesGSWarning")
FRAME = markers(40, 60)
FRAME.iloc[:34, 7] = 2  # only new lines vary here
OLD, NEW = FRAME[:34], FRAME[34:]
DATA = records(FRAME, 80, 8)
ROWS = pd.DataFrame({"line": [*NEW.index, "L3"], "env": "wet", "age": 31.0})
_ESS = 1500  # no more than either fit has for a line's value


def fitted(*terms, data=DATA, response="y", **options):
    fixed = gs.Fixed("env + age" if "age" in data else "env")
    return gs.Model(data, response, [fixed, *terms], **options).fit(2500, seed=1)


def assert_alike(found, wanted):
    assert found.index.equals(wanted.index)
    error = Z_LIMIT * wanted["sd"] * np.sqrt(2 / _ESS)
    for column, size in (("mean", 1), ("sd", 0.75), ("upper", 2.7)):
        assert ((found[column] - wanted[column]).abs() < size * error).all(), column
    if "reliability" in found:
        np.testing.assert_allclose(
            found["reliability"], wanted["reliability"], atol=Z_LIMIT * 2 / _ESS**0.5 / 2
        )


@pytest.mark.parametrize("method", [*METHODS, "SBLUP"])
def test_new_genotypes_agree_with_having_been_in_the_fit(method):
    # Near π = 0 a line's draws have tails too heavy for these errors.
    pi = {"pi": pm.Uniform.dist(0.1, 0.5)} if method in ("BayesB", "BayesC") else {}
    whole, part = (fitted(term(method, frame, **pi)) for frame in (FRAME, OLD))
    new = FRAME.iloc[[36, 3, 34, 39]]
    assert_alike(part.breeding_values(genotypes=new), whole.breeding_values().loc[new.index])
    assert_alike(
        part.predict(ROWS, genotypes=NEW, interval="record"), whole.predict(ROWS, interval="record")
    )


def test_a_kinship_made_again_with_the_new_lines():
    whole, part = (fitted(gs.GBLUP(gs.kinship(frame))) for frame in (FRAME, OLD))
    for kinship in (3 * gs.kinship(FRAME[::-1]), gs.kinship(FRAME).round(3)):
        assert_alike(
            part.breeding_values(kinship=kinship).loc[FRAME.index], whole.breeding_values()
        )
    assert_alike(part.predict(ROWS, kinship=gs.kinship(FRAME)), whole.predict(ROWS))
    with pytest.raises(gs.DataError, match="must cover the old lines"):
        part.predict(ROWS, kinship=gs.kinship(FRAME[5:]))
    with pytest.raises(gs.DataError, match="off that of 'gblup'"):
        part.predict(ROWS, kinship=gs.kinship(markers(40, 6, seed=9)))
    with pytest.raises(gs.ModelError, match="No term can use"):
        part.predict(ROWS, genotypes=NEW)


def test_environments_traits_and_an_independent_term():
    data = network(FRAME, unphenotyped=8)
    whole, part = (
        fitted(
            term("GBLUP", frame, by=gs.Unstructured("trait")),
            term("GBLUP", frame, by="env"),
            data=data,
            response=["y", "height"],
        )
        for frame in (FRAME, OLD)
    )
    for by in (None, "env"):
        found = part.breeding_values(genotypes=NEW, by=by)
        assert_alike(found, whole.breeding_values(by=by).loc[found.index])
    rows = pd.DataFrame({"line": NEW.index, "env": [1, 2, 3] * 2})
    assert_alike(part.predict(rows, genotypes=NEW), whole.predict(rows))


def test_hybrids_of_new_parents():
    rng = np.random.default_rng(0)
    data = DATA.rename(columns={"line": "female"}).assign(male=rng.choice(OLD.index, 80))
    whole, part = (
        fitted(*(term("GBLUP", frame, on=x, name=x) for x in ("female", "male")), data=data)
        for frame in (FRAME, OLD)
    )
    rows = ROWS.rename(columns={"line": "female"}).assign(male=ROWS.line[::-1].to_numpy())
    assert_alike(part.predict(rows, genotypes=NEW), whole.predict(rows))


def test_cblup_gives_a_new_line_the_value_of_its_relatives_group():
    families = markers(4, 60).iloc[np.arange(32) % 4].set_axis([f"L{i}" for i in range(32)])
    noisy = families.mask(np.random.default_rng(0).random(families.shape) < 0.1, 1.0)
    fit = fitted(term("CBLUP", noisy[:28], groups=4), data=records(noisy[:28], 60, 0))
    found = fit.breeding_values(genotypes=noisy[28:])
    np.testing.assert_allclose(found["mean"], fit.breeding_values()["mean"][:4], atol=1e-5)


@pytest.fixture(scope="module")
def from_bed(tmp_path_factory):
    return fitted(gs.BayesC(gs.read_genotypes(formats.bed(OLD, tmp_path_factory.mktemp("old")))))


def test_shuffled_flipped_and_other_strand_markers_change_nothing(from_bed, tmp_path):
    wanted, rng = from_bed.breeding_values(genotypes=NEW), np.random.default_rng(0)
    alleles = list(rng.choice(["GA", "AG", "CT", "TC"], 60))
    shuffled = NEW.iloc[:, rng.permutation(60)]
    flipped = shuffled.mask(np.tile(np.isin(alleles, ["AG", "TC"]), (6, 1)), 2 - shuffled)
    for new in (
        gs.read_genotypes(formats.bed(flipped, tmp_path, alleles)),
        NEW - 1,
        NEW.assign(extra=1),
    ):
        pd.testing.assert_frame_equal(from_bed.breeding_values(genotypes=new), wanted, atol=1e-5)
    alone = from_bed.breeding_values(genotypes=NEW[:1])
    assert alone["mean"].item() == pytest.approx(wanted["mean"].iloc[0], abs=1e-5)


def test_missing_calls_and_markers_take_the_training_mean(from_bed):
    filled = NEW.assign(m0=OLD.m0.mean(), m1=OLD.m1.mean())
    with pytest.warns(gs.BayesGSWarning, match="calls at 57 of the fit's 59 markers"):
        found = from_bed.breeding_values(genotypes=NEW.drop(columns="m0").assign(m1=np.nan))
    np.testing.assert_allclose(
        found["mean"], from_bed.breeding_values(genotypes=filled)["mean"], atol=1e-5
    )


@pytest.mark.parametrize(
    ("new", "cause"),
    [
        (NEW.iloc[:, :40], "only 39 of the fit's 59 markers"),
        (NEW.rename(columns=str.upper), "likely cause is spelling"),
        (2 * NEW, "Code them alike"),
        (NEW.set_axis(OLD.index[:6]), "other lines, rename them"),
    ],
)
def test_genotypes_that_do_not_fit_are_refused(from_bed, new, cause):
    with pytest.raises(gs.DataError, match=cause):
        from_bed.breeding_values(genotypes=new)


def test_dosages_of_the_other_allele_are_refused_where_no_alleles_are_named():
    frame = pd.DataFrame(np.random.default_rng(0).binomial(2, 0.15, (60, 50))).rename(index=str)
    data = pd.DataFrame({"line": frame.index[:40], "y": np.sin(np.arange(40))})
    fit = gs.Model(data, "y", [term("GBLUP", frame[:40])]).fit(50, seed=1)
    with pytest.raises(gs.DataError, match="count different alleles"):
        fit.breeding_values(genotypes=2 - frame[40:])


@pytest.mark.parametrize("method", ["GBLUP", "BayesC", "RKHS"])
def test_missing_calls_make_a_new_line_no_more_certain(method):
    fit, sparse = fitted(term(method, OLD)), NEW.astype(float)
    sparse.iloc[0, 10:] = np.nan
    with pytest.warns(gs.BayesGSWarning, match="'L34' have far fewer calls"):
        found = fit.breeding_values(genotypes=sparse)
    assert found["sd"].iloc[0] > fit.breeding_values(genotypes=NEW)["sd"].iloc[0]


def test_one_line_that_counts_other_alleles_is_refused():
    frame = pd.DataFrame(np.random.default_rng(0).binomial(2, 0.1, (41, 400))).rename(index=str)
    fit = gs.Model(frame.iloc[:40, [0]].reset_index(names="line"), 0, [term("GBLUP", frame[:40])])
    fit, new = fit.fit_reml(), frame[40:].copy()
    assert len(fit.breeding_values(genotypes=new)) == 1
    new.iloc[:, ::2] = 2 - new.iloc[:, ::2]
    with pytest.raises(gs.DataError, match="count different alleles"):
        fit.breeding_values(genotypes=new)
