"""Read a pedigree."""

import pandas as pd

from bayesgs.data.pedigree import Pedigree
from bayesgs.data.readers.tables import FilePath, is_number, open_table


def read_pedigree(
    path: FilePath, *, ploidy: int = 2, sheet: str | None = None, encoding: str | None = None
) -> Pedigree:
    """Read a table of lines and their parents. See `Pedigree`, and `read_phenotypes`."""
    with open_table(path, encoding, sheet) as table:
        header = table.header
        rows = [
            [cell.strip() for cell in cells] + [""] * (len(header) - len(cells))
            for _, cells in table.rows
        ]
        cells = {cell for row in rows for cell in row}
        if len(header) == 3 and any(x and (is_number(x) or x in cells) for x in header):
            rows, header = [header, *rows], ["line", "mother", "father"]  # there was no header
        frame = pd.DataFrame(rows, columns=header, dtype=object)
        if header[0] == "" and len(header) > 3:  # R's row numbers
            frame = frame.iloc[:, 1:]
        return Pedigree(frame, ploidy)
