"""Simulated inputs for features.py, in memory and as files in every format."""

import sys
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

import bayesgs as gs

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import formats

FORMATS = ["bed", "raw", "vcf", "bcf", "hapmap", "dart", "by marker"]


class Workload:
    """Two traits in three environments, and the first environment as a trial of its own."""

    def __init__(self, lines, markers, folder):
        self.folder = folder = Path(folder, f"{lines}x{markers}")
        folder.mkdir()
        options = {"linkage": 0.7, "chromosomes": 10, "environments": 3, "traits": 2}
        made = gs.simulate(lines + lines // 5, markers, 0.4, 100, **options, seed=lines)
        frame, rng = made.genotypes.to_frame().astype(float), np.random.default_rng(lines)
        frame = frame.mask(rng.random(frame.shape) < 0.01)
        self.frame, self.genotypes = frame[:lines], gs.Genotypes(frame[:lines])
        self.new = gs.Genotypes(frame[lines:])
        network = made.phenotypes[made.phenotypes.line.isin(self.genotypes.lines)]
        trial, plot = network[network.env == "E1"].drop(columns="env"), np.arange(lines)
        self.network = network[rng.random(len(network)) < 0.8]
        y, limit = trial.y1, trial.y1.quantile(0.7)
        trial = trial.assign(row=plot // 20, column=plot % 20, block=plot // 25)
        trial = trial.assign(sick=1 * (y > 0), score=pd.qcut(y, 5, labels=False))
        self.trial = trial.assign(seen=y.clip(upper=limit), ended=y > limit)
        self.climate = pd.DataFrame(rng.normal(size=(3, 4))).assign(env=["E1", "E2", "E3"])
        parents = self.frame.index.to_numpy()[(rng.random((2, lines)) * plot).astype(int)]
        parents[:, : lines // 10] = None
        self.pedigree = pd.DataFrame(
            {"line": self.frame.index, "dam": parents[0], "sire": parents[1]}
        )
        self._write()

    def _write(self):
        self.files = {name: self.folder / f"{name}.csv" for name in ("table", "kinship")}
        self.frame.map("{:.0f}".format).to_csv(self.files["table"])
        self.kinship.to_csv(self.files["kinship"], float_format="%.6f")
        for name in ("trial", "network", "climate", "pedigree"):
            self.files[name] = self.folder / f"{name}.csv"
            getattr(self, name).to_csv(self.files[name], index=False)
        self.files["workbook"] = self.folder / "trial.xlsx"
        self.trial.to_excel(self.files["workbook"], index=False)
        for name in [*FORMATS, "new"]:
            (own := self.folder / name.replace(" ", "_")).mkdir()
            frame = self.new.to_frame() if name == "new" else self.frame
            self.files[name] = formats.WRITERS.get(name, formats.bed)(frame, own)
        self.files["fit"] = self.folder / "fit.nc"
        self.fit.save(self.files["fit"])

    @cached_property
    def kinship(self):
        return gs.kinship(self.frame)

    @cached_property
    def fit(self):
        """The fit that results are timed on."""
        model = gs.Model(self.trial, "y1", [gs.BayesC(self.genotypes)])
        return model.fit(1000, seed=1, progress=False)
