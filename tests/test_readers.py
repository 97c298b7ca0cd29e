import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesgs as gs
from simulated import markers

RECORDS = [
    ["line", "env", "rep", "yield"],
    ["001", "north", "1", "4.25"],
    ["1", "north", "2", "NA"],
    ["a b", "south", "1", "-0.5"],
    ["NA", "south", "2", "1200"],
]
CALLS = [
    ["line", "m1", "m2", "m3"],
    ["001", "0", "2", "NA"],
    ["1", "1", "0", "2"],
    ["x", "2", "1", "0"],
]
KINSHIP = [["line", "001", "1"], ["001", "1.5", "-0.25"], ["1", "-0.25", "0.75"]]


def joined(rows, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


def quoted(rows):
    return [[f'"{cell}"' for cell in row] for row in rows]


SPELLINGS = {
    "tabs": lambda rows: joined(rows, "\t"),
    "pipes": lambda rows: joined(rows, "|"),
    "spaces": lambda rows: joined(quoted(rows), "  "),
    "semicolons and decimal commas": lambda rows: joined(rows, ";").replace(".", ","),
    "windows": lambda rows: "\ufeff" + joined(rows, end="\r\n"),
    "old mac": lambda rows: joined(rows, end="\r"),
    "quoted": lambda rows: joined(quoted(rows)),
    "padded": lambda rows: joined(rows, " , "),
    "title": lambda rows: "Yield trial of 2026\n\n" + joined(rows),
    "padded title": lambda rows: "Yield trial,,,\n,,,\n" + joined(rows),
    "excel's separator line": lambda rows: "sep=;\n" + joined(rows, ";"),
    "empty rows": lambda rows: joined(rows, end="\n,,\n\n"),
    "trailing separators": lambda rows: joined(rows, end=",,\n"),
    "empty first column": lambda rows: joined([["", *row] for row in rows]),
    "repeated header": lambda rows: joined([*rows[:2], rows[0], *rows[2:]]),
    "units": lambda rows: joined([rows[0], ["", *["(kg)"] * (len(rows[0]) - 1)], *rows[1:]]),
    "comments": lambda rows: "# exported\n" + joined(rows) + "# end\n",
}


@pytest.fixture
def saved(tmp_path):
    def save(text, name="table.csv", encoding="utf-8"):
        content = text.encode(encoding)
        (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        return tmp_path / name

    return save


@pytest.mark.parametrize("name", ["table.txt", "table.csv.gz"])
@pytest.mark.parametrize("spell", [joined, *SPELLINGS.values()], ids=["clean", *SPELLINGS])
def test_files_as_people_save_them(saved, spell, name):
    records = gs.read_phenotypes(saved(spell(RECORDS), name))
    assert list(records.columns) == RECORDS[0]
    assert list(records.line) == ["001", "1", "a b", "NA"]
    assert list(records.rep) == [1, 2, 1, 2]
    np.testing.assert_array_equal(records["yield"], [4.25, np.nan, -0.5, 1200])

    genotypes = gs.read_genotypes(saved(spell(CALLS), name))
    assert (list(genotypes.lines), list(genotypes.markers)) == (["001", "1", "x"], CALLS[0][1:])
    np.testing.assert_array_equal(genotypes.to_frame(), [[0, 2, np.nan], [1, 0, 2], [2, 1, 0]])

    kinship = gs.read_kinship(saved(spell(KINSHIP), name))
    assert list(kinship.index) == list(kinship.columns) == ["001", "1"]
    np.testing.assert_array_equal(kinship, [[1.5, -0.25], [-0.25, 0.75]])


def test_a_row_of_totals_is_no_line(saved):
    with pytest.warns(gs.BayesGSWarning, match="line 5.*'Total'"):
        assert gs.read_genotypes(saved(joined([*CALLS, ["Total", "3", "3", "2"]]))).ploidy == 2


def test_markers_beside_row_numbers_and_remarks(saved):
    text = ",m1,m2,Line,m3,m4,note\n1,0,1,a,1,1,\n2,2,0,b,0,1,redone\n3,1,1,c,0,0,\n"
    with pytest.warns(gs.BayesGSWarning, match="'note'"):
        frame = gs.read_genotypes(saved(text)).to_frame()
    assert frame.to_dict("index")["b"] == {"m1": 2, "m2": 0, "m3": 0, "m4": 1}


@pytest.mark.parametrize("header", ["m1 m2", '"" m1 m2'])
def test_row_names_as_r_writes_them(saved, header):
    frame = gs.read_genotypes(saved(f"{header}\na 0 1\nb 2 0\nc 1 1\n")).to_frame()
    assert frame.to_dict("index")["b"] == {"m1": 2, "m2": 0}


@pytest.mark.parametrize(
    "text", [",X1,a.b\n1,2,1\na-b,1,3\n", ",1,a-b\n1,2\na-b,1,3\n", ",a-b,1\n1,1,2\na-b,3,1\n"]
)
def test_kinship_respelt_triangular_or_reordered(saved, text):
    kinship = gs.read_kinship(saved(text))
    assert kinship.to_dict() == {"1": {"1": 2, "a-b": 1}, "a-b": {"1": 1, "a-b": 3}}


@pytest.mark.parametrize("code", ["", "NA", "nan", ".", "-9", "9", "-1", "-999"])
def test_missing_calls_are_never_data(saved, code):
    genotypes = gs.read_genotypes(saved(f"line,m1,m2\na,0,{code}\nb,2,1\nc,1,0\n"))
    assert (genotypes.missing_calls, genotypes.ploidy, genotypes.means[1]) == (1, 2, 0.5)


def test_a_missing_code_among_phenotypes_is_reported_and_can_be_kept(saved):
    path = saved("line,y\na,3.5\nb,-999\nc,5\n")
    with pytest.warns(gs.BayesGSWarning, match="-999"):
        assert np.isnan(gs.read_phenotypes(path).y[1])
    assert gs.read_phenotypes(path, missing=[]).y[1] == -999
    assert gs.read_phenotypes(saved("line,y\na,-12\nb,-9\nc,5\n")).y[1] == -9


def test_commas_that_may_mark_thousands(saved):
    path = saved("line\ty\na\t1,234\nb\t2,500\n")
    with pytest.raises(gs.DataError, match="decimals or thousands"):
        gs.read_phenotypes(path)
    assert list(gs.read_phenotypes(path, decimal=".").y) == [1234, 2500]
    assert list(gs.read_phenotypes(path, decimal=",").y) == [1.234, 2.5]
    assert list(gs.read_phenotypes(saved("line\ty\tx\na\t1,234\t0.5\nb\t2\t1\n")).y) == [1234, 2]


def test_the_id_column_is_found_or_named(saved):
    path = saved("plot,GID,mother,y\n1,007,1.10,2\n2,8,1.1,3\n")
    assert list(gs.read_phenotypes(path).GID) == ["007", "8"]
    assert list(gs.read_phenotypes(path, line="Mother").mother) == ["1.10", "1.1"]


def test_another_encoding_is_named(saved):
    path = saved("line,y\nBlé,1\nMaïs,2\n", encoding="cp1252")
    with pytest.raises(gs.DataError, match="encoding"):
        gs.read_phenotypes(path)
    assert list(gs.read_phenotypes(path, encoding="cp1252").line) == ["Blé", "Maïs"]


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (gs.read_genotypes, "", "empty"),
        (gs.read_genotypes, "line,m1,m2\n", "no header with rows"),
        (gs.read_genotypes, "line,m1\na,0\na,1\n", "Duplicate line IDs.*'a'"),
        (gs.read_genotypes, "line,m1,m1\na,0,1\nb,1,1\n", "Duplicate marker"),
        (gs.read_genotypes, "line,m1,m2\na,0,1\nb,1,AT\n", "Line 3 has 'AT' under 'm2'"),
        (gs.read_genotypes, "line,m1,m2\na,0,1\nb,1,inf\n", "Infinite.*'m2'"),
        (gs.read_genotypes, "line,m1,m2\na,0,1\nc,1,1\nb,1\n", "Line 4.*2 cells"),
        (gs.read_genotypes, "0,1,1\n1,0,2\n2,2,0\n", "no IDs"),
        (gs.read_genotypes, "snp,chr,pos\nm1,1,5\nm2,1,9\n", "a map"),
        (gs.read_genotypes, "line,m1,m2\n,0,1\nb,1,1\n", "blank"),
        (gs.read_genotypes, "line,year,a,b,c\nx,2025,0,1,0\ny,2026,1,1,2\n", "'year'.*unlike"),
        (gs.read_kinship, "line,a,b\na,1,0.5\nb,0.2,1\n", "not symmetric"),
        (gs.read_kinship, "line,a,b\na,1,NA\nb,NA,1\n", "missing"),
        (gs.read_kinship, "line,m1,m2\na,1,0\nb,0,1\n", "same IDs"),
        (gs.read_phenotypes, "line,y,y\na,1,2\n", "Two columns"),
        (gs.read_phenotypes, "line,y\na,1\nb,2,5\nc,3\nd,4\ne,5\n", "Line 3 has 3 cells"),
    ],
)
def test_bad_files_name_the_cause(saved, read, text, message):
    with pytest.raises(gs.DataError, match=f"table.csv.*{message}"):
        read(saved(text))


def test_files_that_cannot_be_opened(saved, tmp_path):
    cut = saved(joined(CALLS * 50), "cut.csv.gz")
    cut.write_bytes(cut.read_bytes()[:-12])
    for path in (tmp_path / "absent.csv", tmp_path, cut):
        with pytest.raises(gs.DataError, match="Cannot read"):
            gs.read_genotypes(path)


names = st.text("abXY019 _-,;\"'é", min_size=1, max_size=6).map(str.strip).filter(bool)


@given(
    st.lists(names, min_size=3, max_size=8, unique=True),
    st.sampled_from(",;\t"),
    st.sampled_from([0, -1, 0.25]),
    st.integers(0, 10**6),
)
def test_any_genotypes_survive_a_file(tmp_path_factory, lines, separator, shift, seed):
    frame = markers(len(lines), 5, seed, missing=0.2).set_axis(lines) + shift
    path = tmp_path_factory.mktemp("property") / "markers.csv"
    frame.to_csv(path, sep=separator, index_label="line")
    read = gs.read_genotypes(path).to_frame()
    assert list(read.index) == lines
    np.testing.assert_array_equal(read, frame)


@given(
    st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=8), st.sampled_from([",.", ";,", "\t."])
)
def test_any_numbers_survive_a_file(tmp_path_factory, numbers, marks):
    path = tmp_path_factory.mktemp("property") / "records.csv"
    pd.DataFrame({"line": "a", "y": numbers}).to_csv(
        path, sep=marks[0], decimal=marks[1], index=False
    )
    assert list(gs.read_phenotypes(path, missing=[]).y) == numbers


def test_a_named_id_column_overrules_one_called_line(tmp_path):
    frame = markers(12, 20)
    table = pd.DataFrame({"Entry": frame.index, "Line": frame.index[::-1], "y": np.arange(12.0)})
    table.to_csv(tmp_path / "trial.csv", index=False)
    read, terms = gs.read_phenotypes(tmp_path / "trial.csv", line="Entry"), [gs.BRR(frame)]
    gs.Model(read, "y", terms).fit_reml().save(tmp_path / "fit.nc")
    found, wanted = gs.load(tmp_path / "fit.nc"), gs.Model(table, "y", terms, "Entry").fit_reml()
    pd.testing.assert_frame_equal(found.predict(), wanted.predict())


def test_a_lone_column_of_lines_is_read(tmp_path):
    (path := tmp_path / "rows.csv").write_text("Line\nB 73\n\nA 188\n007\n")
    assert list(gs.read_phenotypes(path)["Line"]) == ["B 73", "A 188", "007"]
    for read in (gs.read_genotypes, gs.read_kinship, gs.read_pedigree):
        with pytest.raises(gs.DataError):
            read(path)


def test_rows_to_predict_may_say_line_as_the_results_do():
    frame = markers(12, 20)
    table = pd.DataFrame({"Taxa": frame.index, "y": np.arange(12.0)})
    fit = gs.Model(table, "y", [gs.BRR(frame)], "Taxa").fit_reml()
    pd.testing.assert_frame_equal(fit.predict(fit.predict()[["line"]]), fit.predict(table))
