import subprocess
import sys

import pandas as pd
import pytest

import bayesgs as gs
from bayesgs.cli import main
from conftest import ROOT
from simulated import METHODS, markers, network, records

FRAME = markers()
DATA, NETWORK = records(FRAME), network(FRAME)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run `bayesgs fit` in a folder with the inputs; return its status and what it printed."""
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("markers.csv.gz", index_label="line")
    gs.kinship(FRAME).to_csv("kinship.csv")
    DATA.to_csv("records.csv", index=False)

    def run(*extra, **options):
        options = {
            "phenotypes": "records.csv",
            "genotypes": "markers.csv.gz",
            "trait": "y",
            "out": "out",
            "seed": 1,
        } | options
        status = main(["fit", *(f"--{k}={v}" for k, v in options.items() if v is not None), *extra])
        return status, "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize("method", METHODS)
def test_gives_the_librarys_results_in_its_folder_alone(run, tmp_path, method):
    before = set(tmp_path.iterdir())
    status, printed = run(method=method.lower(), fixed="age", random="env:block", weights="weight")
    assert status == 0
    assert "Converged" in printed
    assert len(printed.splitlines()) < 30
    assert set(tmp_path.iterdir()) == before | {tmp_path / "out"}
    terms = [
        gs.Fixed("env"),
        gs.Fixed("age"),
        getattr(gs, method)(gs.Genotypes(FRAME)),
        gs.Random("env:block"),
    ]
    fit = gs.Model(gs.read_phenotypes("records.csv"), "y", terms, weights="weight").fit(seed=1)
    for name, table in {
        "breeding_values": fit.breeding_values(),
        "marker_effects": fit.marker_effects(),
        "heritability": fit.heritability(),
    }.items():
        written = pd.read_csv(f"out/{name}.csv", index_col=0).loc[table.index]
        pd.testing.assert_frame_equal(written, table, check_index_type=False, rtol=1e-6)


def test_a_second_fit_leaves_no_stale_table_and_spares_other_files(run, tmp_path):
    run()
    (tmp_path / "out" / "notes.txt").write_text("mine")
    status, _ = run("--where", "env=wet", genotypes=None, kinship="kinship.csv")
    assert status == 0
    names = {path.name for path in (tmp_path / "out").iterdir()}
    assert names == {
        "predictions.csv",
        "variance_shares.csv",
        "breeding_values.csv",
        "heritability.csv",
        "parameters.csv",
        "model.txt",
        "report.html",
        "fit.nc",
        "notes.txt",
    }
    assert f"{(DATA.env == 'wet').sum()} records" in (tmp_path / "out" / "model.txt").read_text()


def test_lists_ungenotyped_lines_and_keeps_labels_as_text(run):
    names = {"L1": "=SUM(A1)", "L2": "-5"}
    FRAME.drop("L5").rename(names).to_csv("markers.csv.gz", index_label="line")
    DATA.replace({"line": names}).rename(columns={"line": "GID"}).to_csv("records.csv", index=False)
    _, printed = run()
    assert "left out: 1 ('L5')" in printed
    assert list(pd.read_csv("out/ungenotyped.csv").line) == ["L5"]
    assert {"'=SUM(A1)", "-5"} < set(pd.read_csv("out/breeding_values.csv").line)


def test_reaching_the_cap_has_its_own_status(run, tmp_path):
    status, printed = run("--max-draws=30", "--quiet")
    assert status == 3
    assert "Not converged" in printed
    assert "Not converged" in (tmp_path / "out" / "model.txt").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trait": "height"}, "no column 'height'"),
        ({"trait": "block"}, "holds text"),
        ({"phenotypes": "absent.csv"}, "Cannot read absent.csv"),
        ({"genotypes": "records.csv"}, "not a number"),
        ({"method": "BayesZ"}, "BayesB"),
        ({"kinship": "kinship.csv"}, "either"),
        ({"kinship": "kinship.csv", "genotypes": None, "method": "BayesA"}, "needs markers"),
        ({"where": "env=cold"}, "'wet'"),
        ({"out": "records.csv"}, "not a writable folder"),
        ({"phenotypes": "out/effects.csv"}, "replace the input"),
        ({"chains": 0}, "chains must be"),
    ],
)
def test_bad_input_is_a_message(run, tmp_path, options, message):
    status, printed = run(**options)
    assert status == 1
    assert printed.startswith("Error: ")
    assert message in printed
    assert not (tmp_path / "out").exists()


def test_help_and_readers_import_no_sampler():
    script = (
        "import sys, bayesgs as gs, bayesgs.cli as cli; cli.main(['fit', '--help']); "
        f"gs.kinship(gs.read_genotypes({str(ROOT / 'examples' / 'markers.csv')!r})); "
        "assert not {'pymc', 'numba', 'arviz_stats'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert b"--phenotypes" in done.stdout


@pytest.fixture
def run_network(run):
    NETWORK.to_csv("records.csv", index=False)
    pd.DataFrame({"Env": [1, 2, 3, 9], "rain": [3, 5, 9, 4]}).to_csv("climate.csv", index=False)
    return run


def test_the_published_models_give_the_librarys_results(run_network):
    assert run_network(model="multitrait", trait="y,height", draws=100)[0] == 0
    fit = gs.multitrait_model(NETWORK, ["y", "height"], gs.Genotypes(FRAME)).fit(100, seed=1)
    written = pd.read_csv("out/breeding_values_by_env.csv", dtype={"env": str}, index_col=[0, 1, 2])
    pd.testing.assert_frame_equal(
        written.sort_index(),
        fit.breeding_values(by="env").sort_index(),
        check_dtype=False,
        check_index_type=False,
        atol=1e-3,
    )
    assert written.xs(("2", "y"), level=[1, 2])["mean"].is_monotonic_decreasing
    status, printed = run_network(model="gxe", genotypes=None, draws=50)
    assert status == 0
    assert "gxe+residual_variance" in printed


def test_structures_are_written_as_in_python(run_network, tmp_path):
    crossings = "--by=unstructured(trait)", "--by=Covariates(env, climate.csv):Diagonal(trait)"
    random = "--random=Covariates(env,climate.csv)", "--random=block by Diagonal(env)"
    status, printed = run_network(
        "--trait=height", *crossings, *random, residual="Diagonal(env)", draws=20
    )
    assert status == 0, printed
    described = (tmp_path / "out/model.txt").read_text(encoding="utf-8")
    assert (
        "y, height = intercept + own_mean + gblup_trait + gblup_env_trait + env + block_env"
        in described
    )
    assert "residual: normal, by Diagonal('env') × Diagonal('trait')" in described
    assert 9 in set(pd.read_csv("out/breeding_values_by_env.csv").env)


def test_ibcf_fills_every_cell_and_replaces_an_earlier_fit(run_network, tmp_path):
    run_network(draws=20)
    assert run_network(method="ibcf", genotypes=None, similarity="mtme")[0] == 0
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        "predictions.csv",
        "similarities.csv",
        "model.txt",
    }
    written = pd.read_csv("out/predictions.csv")
    assert len(written) == 3 * NETWORK.line.nunique()
    wanted = gs.IBCF(NETWORK, "y", method="mtme").fit().predict(written)
    pd.testing.assert_series_equal(written["mean"], wanted["mean"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "AR1(env)"}, "no structure 'AR1'"),
        ({"by": "FactorAnalytic(env,two)"}, "Cannot use"),
        ({"by": "Known(env,absent.csv)"}, "absent.csv"),
        ({"random": "Diagonal(env)"}, "COLUMN by"),
        ({"model": "gxe", "method": "BayesB"}, "own GBLUP terms"),
        ({"method": "IBCF", "random": "block"}, "no model to take --random"),
    ],
)
def test_bad_structures_are_messages(run_network, options, message):
    status, printed = run_network(**options)
    assert status == 1
    assert message in printed


def test_the_main_effect_shares_a_correlation_between_traits(run_network, tmp_path):
    NETWORK.rename(columns={"env": "Site"}).to_csv("records.csv", index=False)
    assert run_network(trait="y,height", by="site:Unstructured(trait,eta=2)", draws=20)[0] == 0
    described = (tmp_path / "out/model.txt").read_text(encoding="utf-8")
    assert "intercept + Site + gblup_trait + gblup_site_trait" in described
    assert "gblup_trait_correlation ~ LKJ(2)" in described
    assert run_network(genotypes=None, random="line by Diagonal(Site)", draws=20)[0] == 0


def test_simulated_files_go_through_validation_and_reml(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    simulate = [
        "simulate",
        "--out=made",
        "--lines=60",
        "--markers=90",
        "--qtl=4",
        "--environments=3",
        "--seed=2",
    ]
    assert main(simulate) == 0
    assert main(simulate) == 1
    made = gs.simulate(60, 90, qtl=4, environments=3, seed=2)
    assert gs.read_genotypes("made/markers.csv").to_frame().equals(made.genotypes.to_frame())

    data = [
        "--phenotypes=made/phenotypes.csv",
        "--genotypes=made/markers.csv",
        "--trait=y",
        "--out=out",
    ]
    command = ["cv", *data, "--method=gblup-reml,IBCF", "--scheme=sparse", "--repeats=2"]
    assert main(command) == 0
    written = pd.read_csv("out/summary.csv")
    wanted = gs.cross_validate(gs.IBCF(made.phenotypes, "y"), gs.SparseTesting(0.2, 2)).summary()
    assert written.pearson[written.model == "IBCF"].tolist() == pytest.approx(
        wanted.pearson.tolist(), 1e-5
    )
    assert (tmp_path / "out/differences.png").read_bytes().startswith(b"\x89PNG")
    assert main(command) == 0
    pd.testing.assert_frame_equal(
        pd.read_csv("out/summary.csv"), written
    )  # seconds too: nothing ran
    assert main([*command, "--folds=3"]) == 1
    assert "--folds does not go with sparse" in capsys.readouterr().err

    assert main(["fit", *data, "--method=SBLUP", "--reml"]) == 0
    assert "REML" in capsys.readouterr().out
    assert set(pd.read_csv("out/selection.csv").marker) >= {
        made.effects.y.abs().groupby("marker").sum().idxmax()
    }
