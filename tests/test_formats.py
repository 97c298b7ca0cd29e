"""Genotype formats, workbooks, wide tables and filters."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesgs as gs
import formats
from bayesgs import memory
from bayesgs.data import calls
from simulated import markers, records, term


@pytest.mark.parametrize("name", formats.WRITERS)
@settings(max_examples=8)
@given(st.integers(2, 13), st.integers(2, 40), st.integers(0, 10**6))
def test_any_calls_survive_every_format(tmp_path_factory, name, lines, count, seed):
    frame = markers(lines, count, seed, missing=0.2)
    read = gs.read_genotypes(formats.WRITERS[name](frame, tmp_path_factory.mktemp("format")))
    pd.testing.assert_frame_equal(
        read.to_frame(),
        frame,
        check_dtype=False,
        check_names=False,
        check_index_type=False,
        check_column_type=False,
    )
    assert read.ploidy == 2
    assert read.calls.nbytes <= count * (lines + 3) / 4
    if name not in ("by marker", "workbook"):
        assert set(read.alleles["counted"]) == {"G"}
    if name not in ("raw", "workbook") and "dart" not in name:
        assert list(read.map["position"]) == list(range(1, count + 1))


@given(
    st.integers(1, 9),
    st.lists(st.sampled_from([0, -1, 3, 0.5]), min_size=1, max_size=4),
    st.integers(0, 999),
)
def test_blocks_of_any_kind_give_back_any_part(lines, shifts, seed):
    rng = np.random.default_rng(seed)
    parts = [rng.choice([0, 1, 2, np.nan], (3, lines)) + shift for shift in shifts]
    held = calls.Calls(map(calls.encode, parts), lines)
    rows, columns = rng.integers(lines, size=4), rng.integers(3 * len(parts), size=5)
    np.testing.assert_array_equal(
        calls.as_floats(held.take(columns, rows)), np.vstack(parts).T[np.ix_(rows, columns)]
    )


def test_vcf_calls_of_every_kind(tmp_path):
    sites = [
        "1 5 phased A G . PASS . GT:DS 0|1:0.9 1|1:2 0|0:0.25",
        "1 6 half A G . . . GT:DS 0/.:. ./1:1.5 1/1:2",
        "1 7 haploid A G . . . GT:DS 1:1 0/1:1 0:0",
        "1 8 . A G,T . . . GT:DS 1/2:1,1 2/2:0,2 .:.,.",
        "1 9 failed A G . q10 . GT:DS 0/0:0 1/1:2 0/0:0",
        "1 10 fixed A . . . . GT:DS 0/0:0 0/0:0 0/0:0",
    ]
    (path := tmp_path / "x.vcf").write_text(formats.vcf_text("a b c", [*sites, ""]))
    with pytest.warns(gs.BayesGSWarning, match="1 sites"):
        read, dosages = (gs.read_genotypes(path, dosage=x).to_frame() for x in (False, True))
    assert list(read) == ["phased", "half", "haploid", "1:8", "1:8_T", "fixed"]
    nan = np.nan
    np.testing.assert_array_equal(
        read.T, [[1, 2, 0], [nan, nan, 2], [2, 1, 0], [1, 0, nan], [1, 2, nan], [0, 0, 0]]
    )
    np.testing.assert_allclose(dosages.T[:2], [[0.9, 2, 0.25], [nan, 1.5, 2]])
    path.write_text(
        formats.vcf_text(
            "a b", ["1 5 m A G . . . GT 0/0/0/1 1/1/1/1", "1 6 n A G . . . GT 0/1 0/0"]
        )
    )
    assert gs.read_genotypes(path).to_frame().T.to_numpy().tolist() == [[1, 4], [2, 0]]


def test_damaged_and_foreign_files_name_the_cause(tmp_path):
    frame = markers(5, 4)
    bed, vcf = formats.bed(frame, tmp_path), formats.vcf(frame, tmp_path)
    bed.write_bytes(bed.read_bytes()[:-1])
    vcf.write_text(vcf.read_text()[:-9])
    (tmp_path / "x.xlsx").write_text("line,y\n")
    counts = "AlleleID,CloneID,SNP,a,b\nr,1,,31,0\ns,1,4:A>G,0,27\n"
    (tmp_path / "counts.csv").write_text(counts)
    (tmp_path / "x.hmp").write_text(
        "rs#,alleles,chrom,pos,a,b\nm,A/G,1,1,AA,GG\nn,A/G,1,2,AA,het\n"
    )
    for name, cause in {
        "x.bed": "Check that it is whole",
        "x.vcf": "not valid VCF after 1:3",
        "y.bim": "y.bed is not there",
        "x.ped": "plink --make-bed",
        "x.xlsx": "not a workbook",
        "counts.csv": "counts of reads",
        "x.hmp": "Line 3 has 'het'",
    }.items():
        with pytest.raises(gs.DataError, match=cause):
            gs.read_genotypes(tmp_path / name)


def test_silico_dart_with_a_repeated_assay(tmp_path):
    text = "*,*,*,1,2,3\nCloneID,CallRate,Reproducibility,a,b,a\n"
    text += "7,1,1,1,0,-\n8,1,1,0,1,1\n9,1,1,0,1,0\n"
    (tmp_path / "x.csv").write_text(text)
    with pytest.warns(gs.BayesGSWarning, match="repeated assays of 'a'"):
        read = gs.read_genotypes(tmp_path / "x.csv")
    np.testing.assert_array_equal(read.to_frame(), [[1, np.nan, 0], [0, 1, 1]])
    assert read.ploidy == 1


def test_a_table_with_markers_in_rows_and_no_sign_of_it_is_named_at_the_join(tmp_path):
    frame = markers(20, 30)
    frame.T.to_csv(path := tmp_path / "x.csv")
    with pytest.raises(gs.DataError, match="markers_in='rows'"):
        gs.Model(records(frame).drop(columns="env"), "y", [gs.GBLUP(gs.read_genotypes(path))])
    np.testing.assert_array_equal(gs.read_genotypes(path, markers_in="rows").to_frame(), frame)


def test_filters_say_what_went():
    nan = np.nan
    columns = {"rare": [0, 0, 0, 1, 2], "gaps": [0, 2, nan, nan, nan], "good": [0, 2, 1, 1, nan]}
    genotypes = gs.Genotypes(pd.DataFrame(columns | {"edge": [2, 2, 1, 1, nan]}, [*"abcde"]))
    with pytest.warns(gs.BayesGSWarning, match=r"1 lines with call rate under 0\.5, 1 m"):
        kept = genotypes.filter(maf=0.25, call_rate=0.75, line_call_rate=0.5)
    assert (list(kept.lines), list(kept.markers)) == ([*"abcd"], ["good", "edge"])
    assert list(kept.removed["name"]) == ["e", "gaps", "rare"]
    with pytest.raises(gs.DataError, match="share from 0 to"):
        genotypes.filter(maf=5)


CLEAN = pd.DataFrame(
    {"line": ["007", "007", "8", "8"], "env": ["N", "S"] * 2, "y": [1.5, 2, np.nan, 1234]}
)


@pytest.mark.filterwarnings("ignore:Took")
@pytest.mark.parametrize(
    ("text", "wide"),
    [
        ("line;N;S\n007;1,5;2\n8;;1234\n", "y"),
        ("line,Y (N),Y (S)\n007,1.5,2\n8,NA,1234\n", "y"),
        ("line,N.y,S.y\n007,1.5,2\n8,.,1234\n", ["y"]),
        ("<Trait>\ty\ty\n<Header name=env>\tN\tS\n007\t1.5\t2\n8\tNaN\t1234\n", None),
    ],
)
def test_wide_tables_give_the_long_one(tmp_path, text, wide):
    (tmp_path / "x.txt").write_text(text)
    read = gs.read_phenotypes(tmp_path / "x.txt", wide=wide)
    pd.testing.assert_frame_equal(read.rename(columns={"Taxa": "line"}), CLEAN, check_dtype=False)


def test_a_wide_table_that_was_not_declared_is_named():
    with pytest.raises(gs.DataError, match="wide='y'"):
        gs.Model(pd.DataFrame({"y_N": [1, 2, 3], "y_S": [2, 1, 4]}), "y", [])


def test_workbooks_with_a_title_and_several_sheets(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "x.xlsx") as book:
        CLEAN.assign(line=["007", "007", 8, 8]).to_excel(
            book, sheet_name="Data", index=False, startrow=2
        )
        book.sheets["Data"]["A1"] = "Yield trial"
        gs.kinship(markers(4, 9)).to_excel(book, sheet_name="G")
    with pytest.warns(gs.BayesGSWarning, match="sheet 'Data'"):
        pd.testing.assert_frame_equal(gs.read_phenotypes(path), CLEAN, check_dtype=False)
    np.testing.assert_allclose(gs.read_kinship(path, sheet="g"), gs.kinship(markers(4, 9)))
    with pytest.raises(gs.DataError, match="no sheet 'H'"):
        gs.read_kinship(path, sheet="H")


@pytest.mark.parametrize("above", ["", "3\n", "##Matrix_Type=Centered_IBS\n3\n"])
def test_a_kinship_without_a_header(tmp_path, above):
    (tmp_path / "k.txt").write_text(above + "1\t2\t1\t0\n2\t1\t2\t0.5\n3\t0\t0.5\t1\n")
    assert gs.read_kinship(tmp_path / "k.txt").loc["1"].to_dict() == {"1": 2, "2": 1, "3": 0}


def test_doubtful_codes_are_questioned(tmp_path):
    (tmp_path / "x.csv").write_text("line,score\na,1\nb,3\nc,9\nd,2\n")
    with pytest.warns(gs.BayesGSWarning, match="Kept 9"):
        gs.read_phenotypes(tmp_path / "x.csv")
    assert np.isnan(gs.read_phenotypes(tmp_path / "x.csv", missing=[9]).score[2])
    with pytest.warns(gs.BayesGSWarning, match="holds -999"):
        gs.Model(pd.DataFrame({"y": [1, 2, 3, -999, -999]}), "y", [])


@pytest.mark.parametrize("spelling", ["l1xl2", "L1 x L2", "L01/L02", "XL1.L2"])
def test_ids_that_almost_match_are_shown(spelling):
    frame = markers(20, 30).rename(index={"L3": "L1_L2"})
    data = records(frame, unphenotyped=0).drop(columns="env").replace("L1_L2", spelling)
    with pytest.warns(
        gs.BayesGSWarning, match=f"likely cause is spelling.*'{spelling}' and 'L1_L2'"
    ):
        gs.Model(data, "y", [term("GBLUP", frame)])


def test_a_job_beyond_the_memory_is_refused_with_its_estimate(monkeypatch):
    frame = markers(300, 400)
    data = records(frame, 300).drop(columns="env")
    model = gs.Model(data, "y", [term("BayesC", frame)])
    monkeypatch.setattr(memory, "_ALWAYS_FITS", 0)
    monkeypatch.setattr(memory, "available_bytes", lambda: 1e6)
    for job in (model.fit, lambda: gs.Model(data, "y", [term("GBLUP", frame)])):
        with pytest.raises(gs.ModelError, match=r"needs about .* GB of memory"):
            job()


@pytest.mark.filterwarnings("ignore::bayesgs.BayesGSWarning")
def test_the_maize_panel_has_one_kinship_in_every_format(shared):
    folder = shared / "data" / "files"
    names = ["rMVP_maize281/mvp.bed", "rMVP_maize281/mvp.hmp.txt", "tassel/mdp_genotype.hmp.txt.gz"]
    names += ["gapit/mdp_genotype_test.hmp.txt.gz", "gapit/mdp_numeric.txt"]
    *frames, numeric = (gs.read_genotypes(folder / name).to_frame() for name in names)
    common = frames[0].columns  # these lack one site, which has four alleles
    assert len(common) == 3092
    frames, numeric = [frame[common] for frame in frames], numeric.loc[frames[0].index]
    for other in frames[1:]:
        np.testing.assert_allclose(gs.kinship(other), gs.kinship(frames[0]), atol=1e-10)
    # The numeric file imputes missing calls, and at some markers codes heterozygotes as homozygous.
    numeric = numeric[common].mask(frames[0].isna())
    alike = (numeric == 1).eq(frames[0] == 1).all()
    assert (~alike).sum() == 41
    np.testing.assert_allclose(
        *(gs.kinship(x.loc[:, alike]) for x in (numeric, frames[0])), atol=1e-10
    )


@pytest.mark.filterwarnings("ignore::bayesgs.BayesGSWarning")
def test_real_files_agree_with_their_twins(shared):
    folder = shared / "data" / "files"
    bed, raw = (
        gs.read_genotypes(folder / f"BEDMatrix/example.{x}").to_frame() for x in ("bed", "raw")
    )
    pd.testing.assert_frame_equal(bed, raw)
    array, tags = (
        gs.read_genotypes(folder / f"polyBreedR/diallel_{x}.vcf.gz") for x in ("array", "DArTag")
    )
    assert array.ploidy == 4
    assert array.to_frame().eq(tags.to_frame()).mean(axis=None) > 0.8
    book, text = (
        gs.read_phenotypes(folder / "arabidopsis_loudet" / name).set_index("RIL")
        for name in ("BayxSha_PublishedPheno.xls", "phenotypes.csv")
    )
    pd.testing.assert_frame_equal(book.loc[text.index], text)
    tassel, gapit = (gs.read_phenotypes(folder / x / "mdp_traits.txt") for x in ("tassel", "gapit"))
    pd.testing.assert_frame_equal(
        *(x.sort_values("Taxa", ignore_index=True) for x in (tassel, gapit)), atol=1e-3
    )
    assert gs.read_kinship(folder / "tassel/mdp_kinship.txt").loc["33-16", "38-11"] == 0.181608


def _written(folder, text):
    (folder / "table.csv").write_text(text)
    return folder / "table.csv"


def test_summaries_and_other_traits_are_no_environments(tmp_path):
    path = _written(tmp_path, "line,y_n,y_s,y_mean,y_sd\na,1,2,1.5,0.7\nb,3,5,4,1.4\n")
    assert list(gs.read_phenotypes(path, wide="y")["y"]) == [1, 2, 3, 5]
    path = _written(tmp_path, "line,y_n,y_s,y_adj_n,y_adj_s\na,1,2,3,4\nb,3,5,6,7\n")
    with pytest.raises(gs.DataError, match="'y_adj' is another trait"):
        gs.read_phenotypes(path, wide="y")
    assert list(gs.read_phenotypes(path, wide=["y", "y_adj"])["y_adj"]) == [3, 4, 6, 7]


def test_labels_that_look_like_numbers_stay_apart(tmp_path):
    path = _written(tmp_path, "line,env,y\na,2020.1,5.1\nb,2020.10,5.10\nc,2020.2,7\n")
    read = gs.read_phenotypes(path)
    assert (read["env"].nunique(), read["y"].nunique()) == (3, 2)


def test_commas_that_both_separate_and_mark_decimals_are_named(tmp_path):
    with pytest.raises(gs.DataError, match="commas also mark decimals"):
        gs.read_phenotypes(_written(tmp_path, "line,env,y\na,n,5,1\nb,n,6,1\nc,n,7,2\n"))


def test_a_stray_code_or_column_does_not_set_the_ploidy(tmp_path):
    frame = markers(30, 50, missing=0.1)
    assert gs.Genotypes(frame.fillna(5)).to_frame().isna().equals(frame.isna())
    for wrong in (frame.fillna(3), frame.assign(pen=np.arange(30) % 10)):
        with pytest.raises(gs.DataError, match="ploidy="):
            gs.Genotypes(wrong)
    with pytest.warns(gs.BayesGSWarning, match="'Sex'"):
        read = gs.read_genotypes(_written(tmp_path, frame.assign(Sex=1).to_csv()))
    assert list(read.markers) == list(frame.columns)


def test_a_label_that_is_merged_down_rows_counts_in_each(tmp_path):
    book = openpyxl.Workbook()
    for row in (["line", "env", "y"], ["a", "north", 1.5], ["b", None, 2.5], ["a", "south", 3.5]):
        book.active.append(row)
    book.active.merge_cells("B2:B3")
    book.save(tmp_path / "trial.xlsx")
    assert list(gs.read_phenotypes(tmp_path / "trial.xlsx")["env"]) == ["north", "north", "south"]
