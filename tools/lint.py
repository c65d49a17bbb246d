"""Lints the given files and folders, or the whole tree. clang-tidy reads the configured release build."""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kernel_parameters import parameter_faults
from layers import layering_faults

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build" / "release"
C_SUFFIXES = {".c", ".h", ".cu", ".cl", ".metal"}
SCRIPTS = {"dev", ".ci/run"}

Command = list[str | Path]


def project_files(paths: list[Path]) -> list[Path]:
    command: Command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--"]
    names = subprocess.check_output([*command, *(path.resolve() for path in paths)], cwd=ROOT, text=True)
    return sorted({Path(name) for name in names.split("\0") if (ROOT / name).is_file()})


def whole_set_commands(files: list[Path], fix: bool) -> list[Command]:
    c_files = [file for file in files if file.suffix in C_SUFFIXES]
    python_files = [file for file in files if file.suffix in (".py", ".pyi")]
    scripts = [file for file in files if file.suffix == ".sh" or str(file) in SCRIPTS]
    commands: list[Command] = []
    if c_files:
        commands.append(["clang-format-14", *(["-i"] if fix else ["--dry-run", "--Werror"]), *c_files])
    if python_files:
        commands.append([sys.executable, "-m", "ruff", "format", *([] if fix else ["--check"]), *python_files])
        commands.append([sys.executable, "-m", "ruff", "check", "--quiet", *(["--fix"] if fix else []), *python_files])
    if any(file.parts[0] in ("python", "tools", "examples") for file in python_files):
        commands.append([sys.executable, "-m", "mypy"])
    if scripts:
        commands.append(["shellcheck", "--external-sources", *scripts])
    return commands


def tidy_commands(files: list[Path]) -> list[Command]:
    """A header is checked with the C files that include it."""
    compiled = {Path(entry["file"]).resolve() for entry in json.loads((BUILD / "compile_commands.json").read_text())}
    return [["clang-tidy-14", "--quiet", "-p", BUILD, file] for file in files if ROOT / file in compiled]


def passes(command: Command) -> bool:
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    if done.returncode:
        print(done.stdout, end="", flush=True)
    return done.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fix", action="store_true", help="apply the formatters and ruff's fixes")
    parser.add_argument("--quick", action="store_true", help="leave out clang-tidy")
    parser.add_argument("paths", nargs="*", type=Path)
    arguments = parser.parse_args()
    files = project_files(arguments.paths)
    if not files:
        parser.error("no file of the project is there")

    faults = [fault for file in files if file.suffix in C_SUFFIXES for fault in layering_faults(ROOT, file)]
    faults += [fault for file in files for fault in parameter_faults(ROOT / file)]
    print(*faults, sep="\n", end="\n" if faults else "")
    outcomes = [not faults, *map(passes, whole_set_commands(files, arguments.fix))]
    if not arguments.quick:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            outcomes += pool.map(passes, tidy_commands(files))
    print(f"lint: {len(files)} files, {'clean' if all(outcomes) else f'{outcomes.count(False)} checks failed'}")
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
