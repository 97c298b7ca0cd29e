"""Write dosages of the allele G, against A, in each genotype format, from its specification."""

import numpy as np
import pandas as pd


def _cells(frame, words):
    """Return markers × lines of the word for each dosage; the last is for a missing call."""
    return np.array(words)[frame.fillna(len(words) - 1).to_numpy(int).T]


def _rows(path, rows, separator="\t"):
    path.write_text("".join(separator.join(map(str, row)) + "\n" for row in rows))
    return path


def bed(frame, folder, alleles=None):
    codes = np.array([3, 2, 0, 1])[frame.fillna(3).to_numpy(int).T]
    codes = np.pad(codes, ((0, 0), (0, -len(frame) % 4))).reshape(frame.shape[1], -1, 4)
    (folder / "x.bed").write_bytes(
        b"\x6c\x1b\x01" + (codes @ [1, 4, 16, 64]).astype("u1").tobytes()
    )
    alleles = alleles or ["GA"] * frame.shape[1]
    _rows(folder / "x.bim", [[1, name, 0, j + 1, *alleles[j]] for j, name in enumerate(frame)])
    _rows(folder / "x.fam", [["F", line, 0, 0, 0, -9] for line in frame.index], " ")
    return folder / "x.bed"


def raw(frame, folder):
    header = ["FID", "IID", "PAT", "MAT", "SEX", "PHENOTYPE", *(f"{name}_G" for name in frame)]
    cells = _cells(frame, ["0", "1", "2", "NA"]).T
    rows = [["F", line, 0, 0, 0, -9, *own] for line, own in zip(frame.index, cells, strict=True)]
    return _rows(folder / "x.raw", [header, *rows], " ")


def vcf_text(samples, sites):
    head = ["##fileformat=VCFv4.2", "##contig=<ID=1>", '##FILTER=<ID=q10,Description="q">']
    head += ['##FORMAT=<ID=GT,Number=1,Type=String,Description="g">']
    head += ['##FORMAT=<ID=DS,Number=A,Type=Float,Description="d">']
    rows = ["#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT " + samples, *sites]
    return "\n".join([*head, *("\t".join(row.split()) for row in rows)]) + "\n"


def vcf(frame, folder):
    cells = _cells(frame, ["0/0", "1|0", "1/1", "./."])
    sites = [
        f"1 {j + 1} {name} A G . PASS . GT {' '.join(cells[j])}" for j, name in enumerate(frame)
    ]
    (folder / "x.vcf").write_text(vcf_text(" ".join(frame.index), sites))
    return folder / "x.vcf"


def bcf(frame, folder):
    import cyvcf2

    source = cyvcf2.VCF(str(vcf(frame, folder)))
    writer = cyvcf2.Writer(str(folder / "x.bcf"), source, "wb")
    for site in source:
        writer.write_record(site)
    writer.close()
    return folder / "x.bcf"


def _hapmap(words):
    def write(frame, folder):
        header = "rs# alleles chrom pos strand assembly# center protLSID assayLSID panelLSID QCcode"
        cells = _cells(frame, words)
        rows = [
            [name, "A/G", 1, j + 1, "+", *["NA"] * 6, *cells[j]] for j, name in enumerate(frame)
        ]
        return _rows(folder / "x.hmp.txt", [[*header.split(), *frame.index], *rows])

    return write


def _dart(two_rows):
    def write(frame, folder):
        header = ["AlleleID", "CloneID", "SNP", "CallRate", "RepAvg", *frame.index]
        rows = [["*"] * 5 + [text] * len(frame) for text in ("DW26-1", "plate 1")] + [header]
        forms = {"": "110-", "7:A>G": "011-"} if two_rows else {"7:A>G": "021-"}
        calls = {change: _cells(frame, [*words]) for change, words in forms.items()}
        for j, name in enumerate(frame):
            for change, cells in calls.items():
                own = name if change else f"{name} reference"
                rows.append([own, j, change, 1, 1, *cells[j]])
        return _rows(folder / "x.csv", rows, ",")

    return write


def by_marker(frame, folder):
    about = pd.DataFrame({"Chr": 1, "Pos": range(1, frame.shape[1] + 1)}, frame.columns)
    about.join(frame.T).to_csv(folder / "x.csv", index_label="SNP")
    return folder / "x.csv"


def workbook(frame, folder):
    frame.to_excel(folder / "x.xlsx", index_label="line", startrow=2, startcol=1)
    return folder / "x.xlsx"


WRITERS = {
    "bed": bed,
    "raw": raw,
    "vcf": vcf,
    "bcf": bcf,
    "hapmap": _hapmap(["AA", "GA", "GG", "NN"]),
    "one-letter hapmap": _hapmap(["A", "R", "G", "N"]),
    "dart": _dart(False),
    "two-row dart": _dart(True),
    "by marker": by_marker,
    "workbook": workbook,
}
