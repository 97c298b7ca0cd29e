"""Binary, ordinal, heavy-tailed and censored responses, as users meet them."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayesgs as gs
from bayesgs.cli import main
from simulated import markers, records, term

FRAME = markers(60, 40)
DATA = records(FRAME, 240, noise=0.6)
GRADES = ["poor", "fair", "good"]
DATA["grade"] = pd.qcut(DATA.y, 3, GRADES)
DATA["sick"] = np.where(DATA.y > DATA.y.median(), "yes", "no")
pytestmark = pytest.mark.filterwarnings("ignore::bayesgs.ConvergenceWarning")


def model(response, data=DATA, method="GBLUP", **options):
    return gs.Model(data, response, [gs.Fixed("env + age"), term(method, FRAME)], **options)


@pytest.fixture(scope="module")
def exact():
    return model("y").fit(seed=1)


def test_an_ordinal_trait_recovers_its_liability_and_predicts_its_classes(exact, tmp_path):
    fit = model("grade", family="ordinal").fit(seed=1)
    assert fit.converged
    assert "poor < fair < good" in str(fit.model)
    assert fit.breeding_values()["mean"].corr(exact.breeding_values()["mean"]) > 0.9
    assert (
        fit.heritability()["lower"].item()
        < exact.heritability()["mean"].item()
        < fit.heritability()["upper"].item()
    )
    predicted = fit.predict().filter(like="p_")
    assert list(predicted) == [f"p_{grade}" for grade in GRADES]
    np.testing.assert_allclose(predicted.sum(axis=1), 1)
    np.testing.assert_allclose(predicted.mean(), 1 / 3, atol=0.02)
    assert fit.posterior_predictive().flagged.empty
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(gs.load(tmp_path / "fit.nc").predict(), fit.predict())
    fit.report(tmp_path / "report.html")
    assert "threshold_2" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_validation_scores_classes_and_leaks_none():
    def validate(data):
        own = model("sick", data, "BayesC", family="binary")
        return gs.cross_validate(own, "fold", cores=1)

    data = DATA.assign(fold=np.where(DATA.index < 80, "a", None))
    cv, swapped = validate(data), validate(data.assign(sick=data.sick.mask(data.index < 80, "no")))
    table, dry = cv.predictions, cv.predictions.query("env == 'dry'")
    np.testing.assert_array_equal(table["p_yes"], swapped.predictions["p_yes"])
    found = cv.summary().set_index("env").loc["dry"]
    assert found["brier"] == pytest.approx(np.mean((dry.p_yes - dry.observed) ** 2))
    groups = [dry.p_yes[dry.observed == value] for value in (1, 0)]
    assert found["auc"] == pytest.approx(
        stats.mannwhitneyu(*groups).statistic / len(groups[0]) / len(groups[1])
    )
    assert found["auc"] > 0.7


def test_a_class_that_a_fold_never_saw_has_no_probability():
    data = DATA.assign(y=DATA.grade.cat.codes + 3 * (DATA.index == DATA.y.idxmax()))
    cv = gs.cross_validate(model("y", data, family="ordinal"), gs.KFold(2), cores=1)
    assert cv.predictions.query("observed == 5")["p_5"].item() == 0


def test_student_residuals_ignore_an_outlier(exact):
    data = DATA.assign(y=DATA.y + 30 * (DATA.index == 7))
    robust = model("y", data, family="student").fit(seed=1)
    with pytest.warns(gs.BayesGSWarning, match="far from the rest"):
        plain = model("y", data).fit(seed=1)
    errors = [
        (x.breeding_values() - exact.breeding_values())["mean"].abs().max() for x in (robust, plain)
    ]
    assert errors[0] < errors[1] / 3
    assert robust.summary().loc["residual_df", "upper"] < 10  # the prior's is 80
    assert robust.predict(interval="record")["upper"].gt(robust.predict()["upper"]).all()


def test_censoring_is_undone_and_never_scored(exact, tmp_path):
    limit = DATA.y.quantile(0.6)
    data = DATA.assign(y=DATA.y.clip(upper=limit), ended=DATA.y > limit)
    own = model("y", data, censored="ended")
    fit, naive = own.fit(seed=1), model("y", data).fit(seed=1)
    wanted = exact.effects("fixed")["mean"].iloc[0]
    assert naive.effects("fixed")["upper"].iloc[0] < wanted
    assert fit.effects("fixed")["lower"].iloc[0] < wanted < fit.effects("fixed")["upper"].iloc[0]
    assert gs.cross_validate(own, gs.KFold(2), cores=1).predictions["observed"].max() < limit
    fit.save(tmp_path / "fit.nc")
    assert "96 records censored" in str(gs.load(tmp_path / "fit.nc").model)
    with pytest.raises(gs.ModelError, match="different records"):
        gs.compare({"a": fit, "b": naive})


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: model("sick", family="ordinal"), "order of 'no', 'yes'"),
        (lambda: model("grade", family="binary"), "up to 2 classes"),
        (lambda: model("sick", family="binary", weights="weight"), "no weights"),
        (lambda: model("sick", family="binary", residual=gs.Residual(sd=2)), "is 1"),
        (lambda: model(["y"], family="student"), "one trait"),
        (lambda: model("y", residual=gs.Residual(df=4)), "needs family='student'"),
        (lambda: model("y", censored="block"), "Write 'right'"),
        (lambda: model("y", DATA.assign(side="interval"), censored="side"), "upper bound"),
        (
            lambda: model("y", DATA.assign(side=DATA.env == "wet"), censored="side"),
            "nothing bounds",
        ),
        (
            lambda: model(
                "sick", DATA.assign(sick=DATA.sick.mask(DATA.env == "wet", "yes")), family="binary"
            ),
            "nothing bounds",
        ),
        (lambda: model("y", family="student").fit_reml(), "REML needs normal"),
    ],
)
def test_mistakes_are_named(make, cause):
    with pytest.raises(gs.BayesGSError, match=cause):
        make()


def test_a_prior_bounds_an_environment_that_has_one_class():
    data = DATA.assign(sick=DATA.sick.mask(DATA.env == "wet", "yes"))
    terms = [gs.Fixed("env", prior=pm.Normal.dist(0, 2)), term("GBLUP", FRAME)]
    assert (
        gs.Model(data, "sick", terms, family="binary").fit(seed=1).effects("env")["lower"].item()
        > 1
    )


def test_the_command_line_takes_classes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DATA.to_csv("trial.csv", index=False)
    FRAME.to_csv("markers.csv", index_label="line")
    given = (
        "--phenotypes trial.csv --genotypes markers.csv --trait grade --family ordinal --out out"
    )
    assert main(f"fit {given} --classes poor,fair,good --no-report".split()) == 0
    assert pd.read_csv("out/predictions.csv")["p_good"].corr(DATA.y) > 0.7
    assert main(f"cv {given} --classes poor,fair,good --folds 2 --cores 1".split()) == 0
    assert pd.read_csv("out/summary.csv")["auc"].min() > 0.6
    assert main(f"fit {given} --classes poor,good".split()) == 1


def test_censored_records_are_hidden_with_their_line_and_not_scored():
    data = DATA.assign(over=DATA.y > DATA.y.median(), y=DATA.y.clip(upper=DATA.y.median()))
    data["fold"] = np.where(data.line.isin(FRAME.index[:20]), 1, np.nan)
    changed = data.assign(y=data.y + 5 * (data.over & (data.fold == 1)))
    one, other = (
        gs.cross_validate(model("y", x, censored="over"), "fold") for x in (data, changed)
    )
    pd.testing.assert_series_equal(one.predictions["predicted"], other.predictions["predicted"])
    assert one.folds()["records"].sum() == np.sum((data.fold == 1) & ~data.over)
    assert one.folds()["unpredicted"].sum() == 0


def test_a_known_qtl_that_decides_the_class_is_refused():
    data = DATA.assign(sick=DATA.line.map(FRAME.m3) > 0)
    with pytest.raises(gs.ModelError, match="'m3' set apart"):
        gs.Model(data, "sick", [gs.Fixed("env"), gs.KnownQTL(FRAME, {"m3"})], family="binary")


def test_replicates_are_drawn_over_the_classes_own_labels():
    data = pd.DataFrame({"y": np.repeat([0, 3, 7], [4, 12, 2])})
    fit = gs.Model(data, "y", [], family="ordinal").fit(seed=1)
    axes = fit.posterior_predictive().plot().axes[0]
    places, shares = axes.lines[-1].get_data()
    labels = dict(zip(axes.get_xticks(), axes.get_xticklabels(), strict=True))
    assert labels[places[shares.argmax()]].get_text() == "3"
