"""Installs the peers, measures every contender in turn, and prints a table and a chart."""

import argparse
import json
import os
import subprocess
import sys
import venv
from collections import defaultdict
from pathlib import Path
from statistics import median

from benchmarks.overhead import own, report

ROOT = Path(__file__).parents[2]
ENVIRONMENTS = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "ferrule-benchmarks"
PEERS = {
    "pydantic_ai": ["pydantic-ai-slim[openai]==2.82.0"],
    "openai_agents": ["openai-agents==0.28.0"],
    "langchain": ["langchain==1.7.1", "langchain-openai==1.8.11"],
    "agno": ["agno==3.1.10", "openai==3.76.1"],
}
FLOORS = {"openai_sdk": ["openai==3.76.1"], "bare_httpx2": ["httpx2==2.18.2"]}
QUIET = {"LANGSMITH_TRACING": "false", "AGNO_TELEMETRY": "false", "OPENAI_AGENTS_DISABLE_TRACING": "1"}


def python_for(name):
    if name == "ferrule":
        return sys.executable
    folder, wanted = ENVIRONMENTS / name.replace("_", "-"), (PEERS | FLOORS)[name]
    stamp = folder / "installed"
    if not stamp.exists() or stamp.read_text() != str(wanted):
        print(f"Installing {name}", file=sys.stderr)
        venv.create(folder, with_pip=True, symlinks=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", *wanted], check=True)
        stamp.write_text(str(wanted))
    return folder / "bin/python"


def measure(python, name, url, part):
    command = [python, "-m", "benchmarks.overhead.work", name, url, part]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | QUIET, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{name} failed at {part}:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def compare(names, url, repeats):
    pythons, samples = {name: python_for(name) for name in names}, defaultdict(lambda: defaultdict(list))
    for repeat in range(repeats):
        for part in ("cold", "sync", "async", "concurrent"):
            print(f"Repeat {repeat + 1} of {repeats}: {part}", file=sys.stderr)
            for name, python in pythons.items():
                for work, figure in measure(python, name, url, part).items():
                    samples[work][name].append(figure)
    return {work: {name: median(figures) for name, figures in row.items()} for work, row in samples.items()}


def main():
    everyone = ["ferrule", *PEERS, *FLOORS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--only", nargs="*", choices=everyone, default=everyone, help="With none, only Ferrule's own figures."
    )
    given = parser.parse_args()
    command = [sys.executable, "-m", "benchmarks.overhead.server"]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        url = server.stdout.readline().strip()
        if given.only:
            medians = compare(given.only, url, given.repeats)
            print(report.table(medians, given.only, PEERS), report.chart(medians), sep="\n\n", flush=True)
        print(f"\n{own.figures(url, given.repeats)}")


main()
