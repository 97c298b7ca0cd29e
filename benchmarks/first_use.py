"""What a new process waits for: python benchmarks/first_use.py"""

import os
import subprocess
import sys
import tempfile
import time

from data import FOLDER


def seconds(*arguments, **environment):
    start, command = time.perf_counter(), [sys.executable, *arguments]
    subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)
    return f"{time.perf_counter() - start:.2f} s"


if __name__ == "__main__":
    print("import bayesgs:", seconds("-c", "import bayesgs"))
    print("... and Model:", seconds("-c", "import bayesgs; bayesgs.Model"))
    print("bayesgs fit --help:", seconds("-m", "bayesgs", "fit", "--help"))
    fit = ["-m", "bayesgs", "fit", "--trait=GY", "--where=env=1", "--seed=1"]
    fit += [f"--phenotypes={FOLDER}/wheat599/phenotypes.csv"]
    fit += [f"--genotypes={FOLDER}/wheat599/markers.csv.gz"]
    for method in ("GBLUP", "BayesB"):
        with tempfile.TemporaryDirectory() as folder:
            caches = dict.fromkeys(("NUMBA_CACHE_DIR", "MPLCONFIGDIR"), folder)
            caches["PYTENSOR_FLAGS"] = f"base_compiledir={folder}"
            command = *fit, f"--method={method}", f"--out={folder}/out"
            first, later = (seconds(*command, **caches) for _ in range(2))
            print(f"bayesgs fit on wheat, {method}: {first} with empty caches, then {later}")
