"""How often the report names the slow rank of a simulated job of 1,024, and how often one where none is slow."""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

SIMULATE = Path(__file__).resolve().parents[1] / "workloads/simulate_ranks.py"


def named(gputap: str, options: list[str]) -> list[int]:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, SIMULATE, folder, *options], check=True)
        report = json.loads(subprocess.check_output([gputap, "report", folder, "--format", "json"]))
    return [late["rank"] for late in report["late_ranks"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to the simulation.")
    parser.add_argument("--gputap", default="gputap")
    parser.add_argument("--seeds", type=int, default=20)
    args, others = parser.parse_known_args()

    first = alone = false = 0
    for seed in range(args.seeds):
        slow, options = random.Random(seed).randrange(1024), [*others, "--seed", str(seed)]
        found = named(args.gputap, [*options, "--slow", str(slow)])
        first, alone = first + (found[:1] == [slow]), alone + (found == [slow])
        false += bool(named(args.gputap, options))
    print(f"Of {args.seeds}: named first {first}, named alone {alone}; with none planted, one named {false}")


if __name__ == "__main__":
    main()
