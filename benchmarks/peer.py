"""Run BGLR, and read its chains."""

import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bayesgs.diagnostics.convergence import diagnose

NAMES = {"GBLUP": "RKHS", "BLASSO": "BL"}
THIN = 5  # BGLR's default
MEANS = ("mu.dat", "_b.dat")  # the intercept and fixed effects, which are no hyperparameters


@dataclass(frozen=True)
class PeerRun:
    seconds_per_chain: float
    ess_per_second: float
    r_hat: float
    # Spent once for all chains: it counts in ess_per_second, but not in seconds_per_chain.
    eigen_seconds: float | None = None


def run_bglr(
    method: str,
    centred: np.ndarray,
    y: np.ndarray,
    chains: int,
    iterations: int = 10_000,
    burn_in: int = 1_000,
) -> PeerRun:
    """Time BGLR's own call, and judge it by the slowest of the hyperparameters that it saves."""
    with _folder(y=y, x=centred) as folder:
        task = (NAMES.get(method, method), *centred.shape)
        return _run_chains("bglr.R", folder, task, chains, iterations, burn_in)


def run_bglr_kernels(
    y: np.ndarray,
    fixed: np.ndarray,
    kernels: Sequence[np.ndarray],
    chains: int,
    iterations: int = 10_000,
    burn_in: int = 1_000,
) -> PeerRun:
    """Time fixed effects plus an RKHS term for each kernel, judged by the slowest variance.

    `y` has NaN for hidden records, `fixed` is a design matrix without the intercept, and each
    kernel is records × records.
    """
    if np.ndim(y) != 1 or np.ndim(fixed) != 2 or len(fixed) != len(y):
        raise ValueError("y must be a vector, and fixed a matrix with a row for each record.")
    with _folder(y=y, x=fixed) as folder:
        eigen = _decompose(folder, kernels, len(y))
        task = ("kernels", *np.shape(fixed))
        return _run_chains("bglr_trials.R", folder, task, chains, iterations, burn_in, eigen)


def run_bglr_multitrait(
    Y: np.ndarray, G: np.ndarray, chains: int, iterations: int = 10_000, burn_in: int = 1_000
) -> PeerRun:
    """Time unstructured genetic and residual covariances, judged by their slowest element.

    `Y` is lines × environments, with NaN for hidden records, and `G` is lines × lines.
    """
    with _folder(y=Y) as folder:
        eigen = _decompose(folder, [G], len(Y))
        task = ("multitrait", *np.shape(Y))
        return _run_chains("bglr_trials.R", folder, task, chains, iterations, burn_in, eigen)


def run_bglr_family(
    kind: str, y: np.ndarray, fixed: np.ndarray, kernel: np.ndarray, scale: float
) -> tuple[PeerRun, np.ndarray, np.ndarray]:
    """Return the speed of four chains, their draws of the kernel's variance, and its values."""
    with _folder(y=y, x=fixed, k=kernel) as folder:
        run = _run_chains("families.R", folder, (kind, *fixed.shape, scale), 4, 20_000, 2000)
        variances = [_read(file)[2000 // THIN :] for file in sorted(Path(folder).glob("*varU.dat"))]
        values = np.mean([np.fromfile(file) for file in Path(folder).glob("*_u.bin")], axis=0)
        return run, np.array(variances), values


def chain_seconds(script: str, task: tuple, kernels: Sequence[np.ndarray] = (), **arrays) -> float:
    """Return the time of one chain of 10,000 iterations, from those of a short and a longer one."""
    with _folder(**arrays) as folder:
        eigen = _decompose(folder, kernels, len(arrays["y"])) if len(kernels) else 0
        short, longer = (_seconds(script, folder, *task, count, 10, 1) for count in (50, 300))
        return eigen + short + (longer - short) * (10_000 - 50) / 250


def predict_folds(method: str, centred: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float]:
    """Return rrBLUP's or BGLR's predictions for lines × folds of responses, and the seconds."""
    with _folder(y=y, x=centred) as folder:
        seconds = _seconds("folds.R", folder, NAMES.get(method, method), *centred.shape, y.shape[1])
        return np.fromfile(Path(folder, "predicted.bin")).reshape(y.shape, order="F"), seconds


def sweep_seconds(method: str, chunks: Iterator[np.ndarray], y: np.ndarray) -> float:
    """Return the time of one of BGLR's iterations, given lines × markers a few at a time."""
    with _folder(y=y) as folder:
        markers = 0
        with Path(folder, "x.bin").open("wb") as file:
            for centred in chunks:
                centred.T.tofile(file)
                markers += centred.shape[1]
        return _seconds("sweeps.R", folder, method, len(y), markers)


@contextmanager
def _folder(**arrays: np.ndarray) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        for name, values in arrays.items():
            _write(folder, name, values)
        yield folder


def _write(folder: str, name: str, values: np.ndarray) -> None:
    np.asarray(values, float).T.tofile(Path(folder, f"{name}.bin"))  # R fills columns first


def _decompose(folder: str, kernels: Sequence[np.ndarray], size: int) -> float:
    """Decompose the kernels once, as a careful user of BGLR would, and return the seconds."""
    for number, kernel in enumerate(kernels, 1):
        if np.shape(kernel) != (size, size):
            raise ValueError(f"Kernel {number} is {np.shape(kernel)}, not {size} × {size}.")
        _write(folder, f"k{number}", kernel)
    return _seconds("bglr_trials.R", folder, "eigen", size, len(kernels))


def _run_chains(
    script: str,
    folder: str,
    task: tuple,
    chains: int,
    iterations: int,
    burn_in: int,
    eigen_seconds: float | None = None,
) -> PeerRun:
    seconds, traces = 0.0, []
    for chain in range(1, chains + 1):
        seconds += _seconds(script, folder, *task, iterations, burn_in, chain)
        files = sorted(Path(folder).glob(f"chain{chain}_*.dat"))
        columns = [_read(file) for file in files if not file.name.endswith(MEANS)]
        traces.append(np.column_stack(columns)[burn_in // THIN :])
    table = diagnose({str(j): x for j, x in enumerate(np.moveaxis(np.array(traces), 2, 0))})
    rate = table["ess_bulk"].min() / (seconds + (eigen_seconds or 0))
    return PeerRun(seconds / chains, float(rate), float(table["r_hat"].max()), eigen_seconds)


def _seconds(script: str, *arguments: object) -> float:
    command = [os.environ.get("RSCRIPT", "Rscript"), str(Path(__file__).with_name(script))]
    done = subprocess.run([*command, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{script} failed:\n{done.stderr}")
    return float(done.stdout.split()[-1])


def _read(file: Path) -> np.ndarray:
    values = np.genfromtxt(file)
    return values[1:] if np.isnan(values[0]).any() else values  # some have a header
