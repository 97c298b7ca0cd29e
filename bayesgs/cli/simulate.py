"""`bayesgs simulate`."""

from pathlib import Path
from typing import Any

import bayesgs as gs

FILES = (
    "markers.csv",
    "phenotypes.csv",
    "true_values.csv",
    "true_breeding_values.csv",
    "true_effects.csv",
)


def simulate(
    *,
    out: Path,
    lines: int = 300,
    markers: int = 5000,
    h2: list[float] | None = None,
    qtl: float = 0.05,
    relatedness: float = 0.5,
    linkage: float = 0.0,
    chromosomes: int = 1,
    environments: int = 1,
    env_correlation: float = 0.6,
    traits: int = 1,
    trait_correlation: float = 0.0,
    replicates: int = 1,
    seed: int | None = None,
    overwrite: bool = False,
) -> int:
    """Simulate markers and a trial, and write them with their true values.

    Parameters
    ----------
    out
        The folder for the files.
    h2
        The share of a plot's variance that is genetic; by default 0.5. Repeat it for each trait.
    qtl
        The share of markers that have an effect or, from 1 up, their number.
    relatedness
        The latent correlation between neighbouring lines.
    linkage
        The latent correlation between neighbouring markers of one chromosome.
    env_correlation
        The correlation of QTL effects between environments.
    trait_correlation
        The correlation of QTL effects between traits.
    replicates
        Plots for each line in each environment.
    seed
        The same seed gives the same files.
    overwrite
        Replace files of the same names, which might be real data.
    """
    from bayesgs.cli import folder

    folder.check_folder(out, [], FILES)
    if (there := [name for name in FILES if (out / name).exists()]) and not overwrite:
        raise gs.DataError(f"{out} already has {there[0]}. Choose another --out, or --overwrite.")
    simulated = gs.simulate(
        lines,
        markers,
        h2 or 0.5,
        int(qtl) if qtl >= 1 and float(qtl).is_integer() else qtl,
        relatedness=relatedness,
        linkage=linkage,
        chromosomes=chromosomes,
        environments=environments,
        env_correlation=env_correlation,
        traits=traits,
        trait_correlation=trait_correlation,
        replicates=replicates,
        seed=seed,
    )
    tables = (simulated.phenotypes, simulated.true_values, simulated.breeding_values)
    results = _dosage_table(simulated.genotypes), *tables, simulated.effects
    print(folder.save(dict(zip(FILES, results, strict=True)), out, FILES))
    return 0


def _dosage_table(genotypes: Any) -> bytes:
    """Lay out single digits as bytes, which is a hundred times as fast as formatting them."""
    cells = (genotypes.calls.take().astype("<u2", order="C") + ord("0")) << 8 | ord(",")
    rows = (
        f"\n{line}".encode() + row.tobytes()
        for line, row in zip(genotypes.lines, cells, strict=True)
    )
    return b"".join([",".join(["line", *genotypes.markers]).encode(), *rows, b"\n"])
