"""Sparse priors, groups, known QTL, windows, rankings and stacks."""

import numpy as np
import pandas as pd
import pytest

import bayesgs as gs
from bayesgs.cli import inputs, main
from simulated import centred, markers, network, records, term

FRAME = markers(120, 100)
NOISE = np.random.default_rng(0).normal(size=120)
DATA = pd.DataFrame({"line": FRAME.index, "y": (1.5 * FRAME.m3 - FRAME.m77).to_numpy() + NOISE})
MAP = pd.DataFrame(
    {"chromosome": np.repeat([1, 2], 50), "position": np.tile(np.arange(50) * 10, 2)}, FRAME.columns
)
pytestmark = pytest.mark.filterwarnings("ignore::bayesgs.BayesGSWarning")


@pytest.mark.parametrize("method", ["BayesR", "Horseshoe"])
def test_sparse_priors_find_the_qtl_and_are_saved(method, tmp_path):
    own = getattr(gs, method)(gs.Genotypes(FRAME, map=MAP))
    gs.Model(DATA, "y", [own]).fit(1000, seed=1).save(tmp_path / "fit.nc")
    fit = gs.load(tmp_path / "fit.nc")
    assert list(fit.marker_effects()["mean"].abs().nlargest(2).index) == ["m3", "m77"]
    called = fit.windows(size=50).query("wppa > 0.9")
    assert called[["chromosome", "start", "end"]].to_numpy().tolist() == [
        ["1", 0, 40],
        ["2", 250, 290],
    ]
    assert fit.plot.windows(size=50).axes[1].lines[0].get_ydata().max() == called["wppa"].iloc[0]


@pytest.mark.parametrize("method", ["BayesC", "BRR"])
def test_a_windows_share_is_that_of_its_markers_in_each_draw(method):
    fit = gs.Model(DATA[:100], "y", [term(method, FRAME)]).fit(200, seed=1)
    effects, x = (
        fit.idata["posterior"][f"{method.lower()}_effect"].values,
        centred(FRAME)[:100].to_numpy(),
    )
    shares = (effects[..., 30:60] @ x[:, 30:60].T).var(axis=2) / (effects @ x.T).var(axis=2)
    found = fit.windows(markers=30, share=0.05).loc[2]
    assert (found["first"], found["last"]) == ("m30", "m59")
    assert (found["mean"], found["wppa"]) == pytest.approx(
        (shares.mean(), (shares > 0.05).mean()), abs=2e-3
    )


def test_groups_of_markers_get_their_own_variances(tmp_path):
    frame = FRAME.copy()
    frame.loc["L5", ["m3", "m77"]] = np.nan
    terms = gs.marker_groups(gs.BayesC, frame, {"m3": "genes", "m77": "genes"}, pi={"genes": 1})
    gs.Model(DATA, "y", [terms]).fit(300, seed=1).save(tmp_path / "fit.nc")
    fit = gs.load(tmp_path / "fit.nc")
    shares = fit.variance_shares()
    assert shares.loc["genes", "lower"] > shares.loc["rest", "upper"]
    assert (len(fit.breeding_values()), fit.summary().loc["genes_pi", "mean"]) == (120, 1)
    with pytest.raises(gs.DataError, match=r"lack 'M3'.*spelling"):
        gs.marker_groups(gs.BayesC, FRAME, {"M3": "genes"})


def test_known_qtl_are_least_squares_effects_that_count_in_breeding_values(tmp_path):
    model = gs.Model(DATA[:100], "y", [gs.KnownQTL(FRAME[:100], ["m3", "m77"])])
    design = np.column_stack([np.ones(100), FRAME[["m3", "m77"]][:100]])
    wanted = np.linalg.lstsq(design, DATA.y[:100])[0][1:]
    np.testing.assert_allclose(model.fit_reml().marker_effects()["mean"], wanted, rtol=1e-4)
    model.fit(seed=1).save(tmp_path / "fit.nc")
    fit = gs.load(tmp_path / "fit.nc")
    values = (FRAME[["m3", "m77"]][100:] - design[:, 1:].mean(axis=0)) @ wanted
    np.testing.assert_allclose(
        fit.breeding_values(genotypes=FRAME[100:])["mean"], values, atol=0.03
    )
    assert fit.heritability("component")["mean"].item() == pytest.approx(
        fit.heritability()["mean"].item(), 1e-3
    )
    assert 0.9 < fit.breeding_values()["reliability"].median() < 0.999
    with pytest.raises(gs.DataError, match="cannot tell"):
        gs.Model(DATA, "y", [gs.KnownQTL(FRAME.assign(twin=2 - FRAME.m3), ["m3", "twin"])])


def test_a_ranking_counts_the_joint_draws_of_an_index():
    frame = markers(20, 30)
    terms = [gs.Fixed("env"), term("GBLUP", frame, by=gs.Unstructured("trait"))]
    fit = gs.Model(network(frame), ["y", "height"], terms).fit(100, seed=1)
    values = fit.idata["posterior"]["gblup_trait_value"]
    index = (values.sel(trait="y") - 0.01 * values.sel(trait="height")).values.reshape(400, 20)
    table = fit.ranking(3, ["L0", "L1"], weights={"y": 1, "Height": -0.01}).loc[frame.index]
    np.testing.assert_allclose(
        table["p_top"], np.mean(index >= np.sort(index)[:, [-3]], axis=0), atol=0.003
    )
    np.testing.assert_allclose(
        table["p_beats_check"], np.mean(index > index[:, :2].max(1)[:, None], 0), atol=0.003
    )
    assert fit.ranking(2, weights={"y": 1}, among=frame.index[5:9])["p_top"].sum() == pytest.approx(
        2
    )
    with pytest.raises(gs.ModelError, match="Give weights"):
        fit.ranking(3)


def test_lines_that_tie_share_the_top_places():
    fit = gs.Model(DATA, "y", [gs.KnownQTL(FRAME, "m3")]).fit(100, seed=1)
    table = fit.ranking(5)
    np.testing.assert_allclose(table["p_top"][FRAME.m3 == 2], 5 / np.sum(FRAME.m3 == 2))


def _stack(data):
    models = {
        "noise": gs.GBLUP(gs.kinship(markers(120, 30, seed=5))),
        "qtl": gs.KnownQTL(FRAME, "m3"),
    }
    return gs.Stack({k: gs.REML(gs.Model(data, "y", [x])) for k, x in models.items()}, gs.KFold(3))


def test_a_stack_weights_the_better_member_and_is_saved(tmp_path):
    fit = _stack(DATA).fit(seed=1)
    assert fit.weights.loc["y", "qtl"] > 0.85
    wanted = sum(fit.weights[name].item() * own.predict()["mean"] for name, own in fit.fits.items())
    np.testing.assert_allclose(fit.predict()["mean"], wanted)
    fit.save(tmp_path / "stack")
    pd.testing.assert_frame_equal(
        gs.load(tmp_path / "stack").breeding_values(), fit.breeding_values()
    )


def test_a_stacks_weights_never_see_the_outer_fold():
    data = DATA.assign(fold=np.where(DATA.index < 30, "a", None))
    changed = data.assign(y=data.y.mask(data.index < 30, 100 * NOISE))
    first, second = (
        gs.cross_validate(_stack(x), "fold", cores=1).predictions for x in (data, changed)
    )
    np.testing.assert_array_equal(first["predicted"], second["predicted"])
    assert first.observed.corr(first.predicted) > 0.5


def test_the_command_line_ranks_maps_and_stacks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    records(FRAME, 150).to_csv("trial.csv", index=False)
    FRAME.to_csv("markers.csv", index_label="line")
    MAP.to_csv("map.csv", index_label="marker")
    MAP[["chromosome"]].to_csv("groups.csv", index_label="marker")
    given = "fit --phenotypes trial.csv --genotypes markers.csv --trait y --draws 100 --out out"
    options = "--method BayesR --map map.csv --groups groups.csv --qtl m0 --dominance --window 100"
    assert main(f"{given} {options} --top 5 --beat L1".split()) == 0
    assert pd.read_csv("out/ranking.csv")["p_top"].sum() == pytest.approx(5)
    assert pd.read_csv("out/windows.csv").groupby("term").size().to_dict() == {
        "1": 5,
        "2": 5,
        "qtl": 1,
    }
    assert main(f"{given} --beat nobody".split()) == 1
    assert main(f"{given} --method GBLUP-REML+BayesC".split()) == 0
    assert main(["predict", "out", "--genotypes", "markers.csv", "--out", "new"]) == 0
    pd.testing.assert_frame_equal(
        *(pd.read_csv(f"{x}/breeding_values.csv") for x in ("out", "new")), atol=1e-5
    )


def test_a_stack_predicts_the_rows_that_all_its_members_have():
    members = {k: gs.REML(gs.Model(DATA, "y", [term("GBLUP", FRAME[:k])])) for k in (120, 90)}
    fit = gs.Stack(members).fit(seed=1)
    assert list(fit.predict()["line"]) == list(FRAME.index[:90])
    with pytest.raises(gs.ModelError, match="level"):
        fit.predict(level=95)


@pytest.mark.filterwarnings("ignore::bayesgs.ConvergenceWarning")
def test_sensitivity_of_a_chain_that_repeats_its_values():
    fit = gs.Model(DATA, "y", [term("Horseshoe", FRAME)]).fit(100, seed=1, chains=2)
    scalars = fit._store.scalars.arrays
    scalars["horseshoe_pi"][:] = np.resize([0.1, 0.2], 100)
    assert np.isfinite(fit.sensitivity().table).all(axis=None)


def test_a_stack_of_kernels_is_as_accurate_as_its_only_useful_member():
    sources = {"qtl": FRAME[["m3", "m77"]], "noise": markers(120, 30, seed=5)}
    members = {k: gs.REML(gs.Model(DATA, "y", [term("GBLUP", x)])) for k, x in sources.items()}
    methods = {"alone": members["qtl"], "stack": gs.Stack(members)}
    alone, stacked = gs.cross_validate(methods, gs.KFold(3), cores=1).summary().pearson
    assert stacked == pytest.approx(alone, abs=0.02)


def test_marker_groups_are_read_by_their_headings(tmp_path):
    path = tmp_path / "groups.csv"
    for text in ("SNP,chr,Group\n01,1,a\n2,1,b", "gene,marker\na,01\nb,2"):
        path.write_text(text)
        assert inputs.groups(path, None).to_dict() == {"01": "a", "2": "b"}
    path.write_text("m1,a\nm2,b")
    with pytest.raises(gs.DataError, match="headings marker and group"):
        inputs.groups(path, None)


def test_rows_to_predict_have_the_missing_codes_of_records(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    aged = DATA.assign(age=np.linspace(20, 40, 120))
    gs.Model(aged, "y", [gs.Fixed("age"), term("GBLUP", FRAME)]).fit_reml().save("~/fit.nc")
    aged[:3].assign(age=[-999, 25, 30]).to_csv("rows.csv", index=False)
    assert main(["predict", "~/fit.nc", "--rows", "rows.csv", "--out", "new"]) == 1
    aged[:3].to_csv("rows.csv", index=False)
    assert main(["predict", "~/fit.nc", "--rows", "rows.csv", "--out", "new"]) == 0
