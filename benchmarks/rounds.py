"""What an audit costs beyond its runs, for more and more rounds and runs."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PROGRAM = """
import sys, numpy as np
for round in range(int(sys.argv[1])):
    np.save(f"u.{round}.npy", np.linspace(1, 2, 64) * (round + 1) * (1 + int(sys.argv[2]) * 2e-16))
"""


def measure(runs: int, rounds: int, cores: int) -> str:
    audit = {
        "command": f"{sys.executable} run.py {rounds} {{nudge}}",
        "inputs": ["run.py"],
        "checkpoints": "u.{round}.npy",
        "vary": {"nudge": list(range(runs))},
        "repeats": 1,
        "rules": [{"rtol": 1e-9}],
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "run.py").write_text(PROGRAM)
        (folder / "audit.json").write_text(json.dumps({"audits": {"many": audit}}))
        command = ["reprokit", "audit", "audit.json", "--cores", str(cores)]
        started = time.perf_counter()
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        seconds = time.perf_counter() - started
        result = json.loads((folder / "results/many/result.json").read_bytes())
    assert sum(len(one["rounds"]) for one in result["comparisons"]) == (runs - 1) * rounds
    own = sum(run["seconds"] for run in result["runs"]) / cores
    return (
        f"| {runs} | {rounds:,} | {own:.1f} | {seconds - own:.1f} | {(seconds - own) / runs:.2f} |"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    sizes = ["25x250", "25x500", "25x1000", "50x1000", "100x1000"]
    parser.add_argument("sizes", nargs="*", default=sizes, metavar="RUNSxROUNDS")
    parser.add_argument("--cores", type=int, default=2)
    options = parser.parse_args()
    print("| Runs | Rounds | Seconds in the runs | Seconds beyond them | For each run |")
    print("|---" * 5 + "|")
    for size in options.sizes:
        print(measure(*map(int, size.split("x")), options.cores), flush=True)
