"""Saved fits, checkpoints and interruptions."""

import _thread
import json
import pickle
import signal
import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import bayesgs as gs
import formats
from bayesgs import fast_chains
from bayesgs.cli import main
from bayesgs.models.distributions import put_together, take_apart
from bayesgs.saving import checkpoint
from conftest import ROOT
from simulated import METHODS, markers, network, records, term
from smooth_trend import Trend

pytestmark = pytest.mark.filterwarnings("ignore::bayesgs.BayesGSWarning")
FRAME = markers(24, 30, missing=0.1)
OLD, NEW = FRAME[:20], FRAME[20:]
DATA = records(OLD, 48, 2).assign(row=np.arange(48) // 6, column=np.arange(48) % 6, secret="s3cr3t")


def model(*terms, data=DATA, **options):
    return gs.Model(data, "y", [gs.Fixed("env + center(age)"), *terms], **options)


def assert_same(loaded, fit):
    assert (str(loaded.model), loaded.verdict, loaded.seed) == (
        str(fit.model),
        fit.verdict,
        fit.seed,
    )
    tables = [
        lambda x: x.summary(),
        lambda x: x.predict(),
        lambda x: x.breeding_values(),
        lambda x: x.variance_shares(),
    ]
    tables += [lambda x, name=name: x.marker_effects(name) for name in fit.marker_terms]
    if fit.marker_terms:
        tables.append(lambda x: x.breeding_values(genotypes=NEW))
    for table in tables:
        pd.testing.assert_frame_equal(table(loaded), table(fit), rtol=1e-6)
    xr.testing.assert_allclose(
        *(x.idata["posterior"].to_dataset() for x in (loaded, fit)), atol=1e-6
    )


def round_trip(fit, folder, **options):
    fit.save(folder / "fit.nc")
    assert_same(loaded := gs.load(folder / "fit.nc", **options), fit)
    return loaded


@settings(max_examples=14, phases=[Phase.generate])
@given(
    st.sampled_from([*METHODS, "CBLUP", "SBLUP"]),
    st.sampled_from(["weak", "bglr"]),
    st.sampled_from([None, "weight", DATA.weight]),
    st.sampled_from([0, -1, 0.25]),
    st.sampled_from([512, 0.01]),
    st.text("aé/ <\"'=[,]", min_size=1, max_size=5).map("b{}c".format),
    st.integers(0, 2**70),
)
def test_any_fit_survives_a_file(
    tmp_path_factory, method, priors, weights, shift, budget, label, seed
):
    data = DATA.replace({"block": {"a": label}}).set_axis(DATA.index[::-1].astype(str))
    weights = weights.set_axis(data.index) if isinstance(weights, pd.Series) else weights
    terms = term(method, OLD + shift), gs.Random("block", name=label)
    own = model(*terms, data=data.astype({"env": "category"}), priors=priors, weights=weights)
    fit, folder = own.fit(300, 20, 2, seed, memory_mb=budget), tmp_path_factory.mktemp("saved")
    fit.save(folder / "fit.nc")
    loaded = gs.load(folder / "fit.nc")
    assert (str(loaded.model), loaded.seed) == (str(own), seed)
    for table in (gs.Fit.summary, gs.Fit.predict, gs.Fit.breeding_values):
        pd.testing.assert_frame_equal(table(loaded), table(fit), rtol=1e-6)


def _network():
    climate = pd.DataFrame({"env": [1, 2, 3, 4], "rain": [3, 1, 4, 2.5], "heat": [1, 5, 2, 2]})
    terms = [gs.Fixed("env"), term("GBLUP", OLD, by=gs.Unstructured("trait", pm.Gamma.dist(3, 1)))]
    terms.append(
        term("GBLUP", OLD, by=gs.Covariates("env", climate), sd={"y": pm.HalfNormal.dist(1)})
    )
    return gs.Model(network(OLD), ["y", "height"], terms)


_FITS = {
    "network": lambda: _network().fit(40, 20, seed=1),
    "REML": lambda: model(term("GBLUP", OLD)).fit_reml(),
    "SBLUP": lambda: model(term("SBLUP", OLD, markers=5)).fit(40, seed=1),
    "priors and a field": lambda: model(
        term("BayesB", OLD, df=pm.Truncated.dist(pm.Gamma.dist(2, 0.3), 2.5), pi=0.3),
        gs.AR1(row_correlation=0.5),
        gs.Fixed("I(row)", prior=pm.Laplace.dist(0, 1)),
        residual=gs.Residual(sd=pm.Uniform.dist(0, 3)),
    ).fit(40, 20, seed=1),
    "kinship and unrelated lines": lambda: model(
        gs.GBLUP(gs.kinship(OLD[3:])), gs.Random("block", slope="age"), ungenotyped="independent"
    ).fit(40, seed=1),
}


@pytest.mark.parametrize("name", _FITS)
def test_every_kind_of_model_survives_a_file(name, tmp_path):
    round_trip(_FITS[name](), tmp_path)


@pytest.mark.parametrize(
    "prior",
    [
        pm.HalfStudentT.dist(3, 2),
        pm.HalfCauchy.dist(2),
        pm.InverseGamma.dist(3, 2),
        pm.Exponential.dist(3),
        pm.LogitNormal.dist(1, 2),
        pm.LogNormal.dist(1, 2),
        pm.Weibull.dist(2, 3),
        pm.Pareto.dist(2, 0.1),
        pm.Wald.dist(1, 2),
        pm.Truncated.dist(pm.Normal.dist(1, 2), 0, 3),
        pm.Truncated.dist(pm.Cauchy.dist(1, 2), 0),
    ],
)
def test_priors_are_put_together_as_they_were(prior):
    again = put_together(take_apart(prior))
    np.testing.assert_allclose(
        *(pm.logp(x, [0.2, 0.9]).eval(mode="FAST_COMPILE") for x in (prior, again)), 1e-6
    )


def test_arviz_opens_the_file_which_holds_no_unused_column(tmp_path):
    import arviz_stats

    fit = model(term("BayesC", OLD)).fit(200, seed=1)
    fit.save(path := tmp_path / "fit.nc")
    with xr.open_datatree(path, engine="h5netcdf") as tree:
        assert arviz_stats.rhat(tree, var_names=["h2"])["h2"].item() == pytest.approx(
            fit.summary().r_hat["h2"]
        )
        assert tree["posterior"]["bayesc_effect"].sizes["marker"] == 30
        assert "bayesc_pi ~ Beta" in tree.attrs["description"]
        assert f"pymc {pm.__version__}" in tree.attrs["versions"]
    assert b"s3cr3t" not in path.read_bytes()
    size = path.stat().st_size
    fit.save(path, vectors=100)
    assert path.stat().st_size < size / 2
    pd.testing.assert_frame_equal(gs.load(path).marker_effects(), fit.marker_effects())


def test_a_loaded_fit_keeps_its_basis_and_extends(tmp_path, monkeypatch):
    from bayesgs.models import kernel

    fit, original = model(term("GBLUP", OLD)).fit(500, seed=1), kernel.diagonalise
    monkeypatch.setattr(kernel, "diagonalise", lambda *x: (original(*x)[0], -original(*x)[1]))
    effects = round_trip(fit, tmp_path).extend(500).marker_effects()
    assert ((effects["mean"] - fit.marker_effects()["mean"]).abs() < 0.1 * effects["sd"]).all()


def test_code_is_never_saved_or_run_but_is_handed_back(tmp_path):
    trend, formula = Trend("column", 5), gs.Fixed("age.clip(0, 31)", name="capped")
    fit, path = model(term("GBLUP", OLD), trend, formula).fit(40, 20, seed=1), tmp_path / "fit.nc"
    with pytest.warns(gs.BayesGSWarning, match="hand them back"):
        fit.save(path)
    for terms, cause in (
        ([], "'trend' holds code"),
        ([trend], "more than arithmetic"),
        ([Trend("row", 5), formula], "saved values"),
    ):
        with pytest.raises(gs.ModelError, match=cause):
            gs.load(path, terms)
    round_trip(fit, tmp_path, terms=[trend, formula])


def _edit(path, old, new):
    with h5py.File(path, "r+") as file:
        text = file["arrays/manifest"][...].tobytes().decode()
        assert old in text
        edited = json.dumps(json.loads(text.replace(old, new)), separators=",:")
        file["arrays/manifest"][...] = np.frombuffer(edited.ljust(len(text)).encode(), np.uint8)


def test_an_edited_file_runs_nothing(tmp_path, monkeypatch):
    fit, path = model(term("GBLUP", OLD)).fit(20, seed=1), tmp_path / "fit.nc"
    monkeypatch.chdir(tmp_path)
    for old, new in (
        ("center(age)", "I(age.to_csv('ran'))"),
        ("center(age)", "I(open('ran', 'w'))"),
        ('"GBLUP"', '"load"'),
    ):
        fit.save(path)
        _edit(path, old, new)
        with pytest.raises(gs.BayesGSError):
            gs.load(path)
    assert not (tmp_path / "ran").exists()


def test_other_damaged_and_newer_files_are_named(tmp_path):
    fit, path = model().fit(20, seed=1), tmp_path / "fit.nc"
    fit.save(path)
    (tmp_path / "cut.nc").write_bytes(path.read_bytes()[:5000])
    (tmp_path / "pickled.nc").write_bytes(pickle.dumps(fit))
    fit.idata.to_netcdf(tmp_path / "draws.nc", engine="h5netcdf")
    with h5py.File(path, "r+") as file:
        file.attrs["bayesgs_format"] = 99
    causes = {
        "cut": "damaged",
        "pickled": "not a saved fit",
        "draws": "not a saved fit",
        "fit": "upgrade",
        "none": "No such",
    }
    for name, cause in causes.items():
        with pytest.raises(gs.DataError, match=cause):
            gs.load(tmp_path / f"{name}.nc")


def test_a_failed_write_leaves_the_earlier_file(tmp_path, monkeypatch):
    fit, path = model().fit(20, seed=1), tmp_path / "fit.nc"
    fit.save(path)
    before = path.read_bytes()

    def full_disk(self, path, **options):
        path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(xr.DataTree, "to_netcdf", full_disk)
    with pytest.raises(gs.DataError, match="No space"):
        fit.save(path)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [before]


def test_the_first_format_opens_whole():
    folder = ROOT / "tests" / "saved"
    fit, new = gs.load(folder / "format1.nc"), gs.read_genotypes(folder / "new.csv")
    wanted = pd.read_csv(folder / "format1.csv", index_col=[0, 1, 2])["mean"]
    found = {
        "fitted": fit.breeding_values(),
        "new": fit.breeding_values(genotypes=new),
        **{name: fit.marker_effects(name) for name in fit.marker_terms},
    }
    np.testing.assert_allclose(pd.concat(found)["mean"], wanted, atol=1e-5)
    assert fit.extend(8).idata["posterior"].sizes["draw"] == 24


def _after_batches(monkeypatch, count, action):
    calls, batch = iter(range(10**6)), fast_chains.FastChains.batch

    def counted(*arguments):
        if next(calls) == count:
            action()
        return batch(*arguments)

    monkeypatch.setattr(fast_chains.FastChains, "batch", counted)
    monkeypatch.setattr(fast_chains, "_SECONDS_PER_ROUND", 0)


def test_ctrl_c_leaves_the_draws_that_a_shorter_run_has(monkeypatch):
    own = model(term("BayesC", OLD))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    _after_batches(monkeypatch, 6, _thread.interrupt_main)
    with pytest.warns(gs.ConvergenceWarning, match="interrupted"):
        fit = own.fit(5000, seed=1, cores=1)
    made = fit.check().draws
    assert 0 < made < 5000
    pd.testing.assert_frame_equal(fit.breeding_values(), own.fit(made, seed=1).breeding_values())
    assert fit.extend(10).check().draws == made + 10


def test_a_fit_that_died_goes_on_from_its_checkpoint(tmp_path, monkeypatch):
    own, path = model(term("GBLUP", OLD)), tmp_path / "checkpoint.nc"
    monkeypatch.setattr(checkpoint, "SECONDS", 0)
    _after_batches(monkeypatch, 10, lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        own.fit(1000, checkpoint=path, cores=1)
    kept = gs.load(path).idata["posterior"]["h2"]
    with pytest.warns(gs.BayesGSWarning, match="Resumed from 512 draws"):
        fit = model(term("GBLUP", OLD)).fit(1000, checkpoint=path)
    np.testing.assert_array_equal(fit.idata["posterior"]["h2"][:, :512], kept)
    assert_same(gs.load(path), fit)
    assert fit.check().draws == 1000
    before = path.read_bytes()
    for other, seed in (
        (model(term("GBLUP", OLD), data=DATA.assign(y=-DATA.y)), None),
        (own, fit.seed + 1),
    ):
        with pytest.raises(gs.DataError, match="other data, terms"):
            other.fit(seed=seed, checkpoint=path)
    assert path.read_bytes() == before


def test_next_season_from_the_command_line_in_a_new_process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DATA.to_excel("trial.xlsx", index=False)
    formats.bed(OLD, tmp_path)
    formats.vcf(NEW.rename(index={"L20": "=1+1"}).iloc[:, ::-1], tmp_path)
    pd.DataFrame({"GID": ["L21", "L1"], "env": "wet"}).to_csv("rows.csv", index=False)
    command = "fit --phenotypes trial.xlsx --genotypes x.bed --trait y --method BayesC --maf 0.3"
    assert main(f"{command} --draws 200 --no-report --out old".split()) == 0
    assert len(pd.read_csv("old/filtered.csv")) > 0
    command = "predict old --genotypes x.vcf --rows rows.csv --out"
    subprocess.run([sys.executable, "-m", "bayesgs", *command.split(), "new"], check=True)
    found = pd.read_csv("new/breeding_values.csv", index_col="line")["mean"]
    wanted = gs.load("old/fit.nc").breeding_values(genotypes=NEW)["mean"].rename({"L20": "'=1+1"})
    np.testing.assert_allclose(found[wanted.index], wanted, atol=1e-5)
    assert list(pd.read_csv("new/predictions.csv")["line"]) == ["L21", "L1"]
    assert main([*command.split(), "old"]) == 1
