import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesgs as gs
from bayesgs.data import simulation


@given(
    st.integers(0, 999), st.integers(1, 3), st.integers(1, 3), st.floats(0, 1), st.integers(1, 20)
)
def test_true_values_are_the_qtl_effects_at_the_stated_heritability(seed, envs, traits, h2, qtl):
    made = gs.simulate(30, 40, h2, qtl, environments=envs, traits=traits, replicates=2, seed=seed)
    names, dosages = list(made.effects.columns), made.genotypes.to_frame()
    assert len(made.phenotypes) == 30 * envs * 2
    assert len(made.effects) == qtl * envs
    effects = made.effects.to_numpy().reshape(qtl, -1)
    values = (dosages - dosages.mean())[made.effects.index.unique("marker")] @ effects
    np.testing.assert_allclose(
        values.to_numpy().reshape(-1, traits), made.true_values[names], atol=1e-5
    )
    np.testing.assert_allclose(values.var(ddof=0), h2, atol=1e-5)
    np.testing.assert_allclose(
        made.true_values.groupby("line")[names].mean(), made.breeding_values, atol=1e-12
    )


def test_dosages_have_the_ratio_and_the_correlations_asked_for(monkeypatch):
    monkeypatch.setattr(simulation, "_CALLS_PER_CHUNK", 3 * 2000)
    made = gs.simulate(
        2000,
        400,
        0.3,
        1.0,
        relatedness=0,
        linkage=0.9,
        chromosomes=4,
        traits=2,
        trait_correlation=-0.8,
        seed=1,
    )
    calls = made.genotypes.calls.take()
    np.testing.assert_allclose(
        np.bincount(calls.ravel()) / calls.size, [0.25, 0.5, 0.25], atol=0.01
    )
    linked = np.diag(np.corrcoef(calls.T), 1)
    assert np.abs(linked[99::100]).max() < 0.1 < 0.7 < np.delete(linked, [99, 199, 299]).min()
    assert made.effects.corr().iloc[0, 1] == pytest.approx(-0.8, abs=0.08)
    assert (made.phenotypes.y1 - made.true_values.y1).var() == pytest.approx(0.7, abs=0.1)
    related = np.corrcoef(gs.simulate(20, 5000, relatedness=0.8, seed=1).genotypes.calls.take())
    assert np.diag(related, 1).min() > 0.6 > 0.1 > related[0, -1]


@pytest.mark.parametrize(
    "options",
    [
        {"h2": 50},
        {"qtl": 2.5},
        {"linkage": 1},
        {"lines": 10**6},
        {"traits": 3, "trait_correlation": -0.9},
        {"seed": -1},
    ],
)
def test_impossible_designs_are_refused(options):
    with pytest.raises(gs.ModelError, match=f"{list(options)[-1]}|limit"):
        gs.simulate(**options)


def test_datasets_come_from_a_filled_cache(shared, tmp_path, monkeypatch):
    monkeypatch.setenv(
        "BAYESGS_DATA", str(shutil.copytree(shared / "data/upstream", tmp_path / "cache"))
    )
    wheat, folder = gs.datasets.wheat(), shared / "data/wheat599"
    assert wheat.genotypes.to_frame().equals(
        gs.read_genotypes(folder / "markers.csv.gz").to_frame()
    )
    pd.testing.assert_frame_equal(
        wheat.phenotypes, gs.read_phenotypes(folder / "phenotypes.csv"), check_dtype=False
    )
    mice = gs.datasets.mice()
    assert (
        mice.genotypes.lines.tolist()
        == mice.phenotypes.line.tolist()
        == mice.pedigree_kinship.index.tolist()
    )
    assert mice.map.index.tolist() == mice.genotypes.markers.tolist()
    assert gs.Model(mice.phenotypes, "Biochem.ALP", [gs.Fixed("GENDER"), gs.Random("cage")]).terms


def test_a_download_with_the_wrong_checksum_is_refused(tmp_path, monkeypatch):
    def download(url, file, pooch):
        with open(file, "wb") as out:
            out.write(b"something else")

    monkeypatch.setenv("BAYESGS_DATA", str(tmp_path))
    monkeypatch.setattr("pooch.core.choose_downloader", lambda *_, **__: download)
    with pytest.raises(gs.DataError, match="SHA256 hash"):
        gs.datasets.wheat()
    assert not list(tmp_path.iterdir())
