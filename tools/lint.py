"""Lints the given files and folders, or the whole tree. clang-tidy reads the configured release build."""

import argparse
import importlib.resources
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kernel_parameters import parameter_faults
from layers import layering_faults

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build" / "release"
C_SUFFIXES = {".c", ".h", ".cu", ".cl", ".metal"}
SCRIPTS = {"dev", ".ci/run", "cmake/toolchains/zig-cc"}
RUST = ["--manifest-path", "bindings/rust/Cargo.toml"]
# Files that the release build does not compile: a part of their paths, their target, and its headers among zig's.
FOREIGN_TARGETS = [
    ("windows", ["--target=x86_64-w64-mingw32"], ["any-windows-any"]),
    ("wasm", ["--target=wasm32-wasi", "-msimd128"], ["arm-linux-musl", "generic-musl"]),  # the same sizes of types
    (
        "neon",
        ["--target=aarch64-linux-musl", "-march=armv8.2-a+dotprod+i8mm+bf16"],
        ["aarch64-linux-musl", "generic-musl"],
    ),
]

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
    if any(file.parts[0] in ("python", "tools", "examples", "bindings") for file in python_files):
        commands.append([sys.executable, "-m", "mypy"])
    if scripts:
        commands.append(["shellcheck", "--external-sources", *scripts])
    return commands + javascript_commands(files, fix) + optional_commands(files, fix)


def javascript_commands(files: list[Path], fix: bool) -> list[Command]:
    sources = [file for file in files if file.suffix in (".js", ".mjs", ".mts")]
    typed = [file for file in sources if file.parts[0] not in ("tests", "bench")]

    def deno(job: str, *words: str | Path) -> Command:
        return [sys.executable, "-m", "deno", job, "--quiet", "--config", "deno.json", *words]

    commands = [deno("fmt", *([] if fix else ["--check"]), *sources), deno("lint", *sources)] if sources else []
    return commands + ([deno("check", *typed)] if typed else [])


def optional_commands(files: list[Path], fix: bool) -> list[Command]:
    """Their programs are in neither Debian nor PyPI, or are too old there."""
    commands: list[Command] = []
    if any(file.suffix == ".rs" for file in files):
        commands.append(["cargo", "fmt", *RUST, *([] if fix else ["--check"])])
        commands.append(["cargo", "clippy", "--offline", "--quiet", "--all-targets", *RUST, "--", "--deny", "warnings"])
    if workflows := [file for file in files if file.parts[0] == ".github"]:
        commands.append(["actionlint", *workflows])
    absent = {command[0] for command in commands if not shutil.which(command[0])}
    for program in absent:
        print(f"skipped: {program} is not installed")
    return [command for command in commands if command[0] not in absent]


def tidy_commands(files: list[Path]) -> list[Command]:
    """A header is checked with the C files that include it."""
    compiled = {Path(entry["file"]).resolve() for entry in json.loads((BUILD / "compile_commands.json").read_text())}
    commands: list[Command] = [
        ["clang-tidy-14", "--quiet", "-p", BUILD, file] for file in files if ROOT / file in compiled
    ]
    headers = Path(str(importlib.resources.files("ziglang"))) / "lib" / "libc" / "include"
    for part, target, folders in FOREIGN_TARGETS:
        flags = [
            *target,
            "-std=c17",
            "-D_GNU_SOURCE",
            "-Iinclude",
            "-Isrc",
            "-nostdlibinc",
            *(f"-isystem{headers / folder}" for folder in folders),
        ]
        commands += (
            ["clang-tidy-14", "--quiet", file, "--", *flags]
            for file in files
            if file.suffix == ".c" and part in file.parts
        )
    return commands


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

    # clippy links nothing, so the description of the release build is enough for it.
    os.environ |= {
        "PKG_CONFIG_PATH": str(BUILD),
        "CARGO_TARGET_DIR": str(ROOT / "build" / "rust" / "lint"),
        "DENO_NO_UPDATE_CHECK": "1",
    }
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
