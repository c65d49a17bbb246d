"""Checks that a GPU kernel's first comment declares every macro that it takes from the generator, and no other.

src/gpu/kernels/dialect.h gives the form of the declarations.
"""

import re
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

GPU = Path(__file__).resolve().parents[1] / "src" / "gpu"
DIALECT = GPU / "kernels" / "dialect.h"
PRELUDES = {".h": GPU / "opencl" / "kernels" / "prelude.h", ".cu": GPU / "cuda" / "driver" / "prelude.cu"}
IN_EVERY_MODULE = {"THREADS", "PARAMETERS", "BEGIN", "FOLDED_GRID"}

# In X_get and ROWS_div, the macros that come with a parameter, the first group is the parameter.
MACRO = re.compile(r"\b([A-Z][A-Z0-9]*(?:_[A-Z0-9]+)*)(?:_[A-Z]?[a-z]\w*)?\b")
DEFINITION = re.compile(
    r"#define (\w+)|FUNCTION \w+ (\w+)\(|(?:typedef \w+|}) (\w+);|\b(?:int|bool|typename) (\w+)|, (\w+) = "
)


@cache
def kernel_files() -> dict[str, Path]:
    files = {*GPU.glob("kernels/*.h"), *GPU.glob("cuda/**/*.cu")} - {DIALECT, *PRELUDES.values()}
    return {file.name: file for file in files}


def code_of(file: Path) -> str:
    """Without comments, strings and macros' own arguments."""
    code = re.sub(r'/\*.*?\*/|"(?:\\.|[^"\\])*"', " ", file.read_text(), flags=re.S).replace("\\\n", " ")

    def hide_arguments(macro: re.Match[str]) -> str:
        arguments = "|".join(re.findall(r"\w+", macro[2]))
        return macro[1] + " " + re.sub(rf"\b({arguments})\b", "argument", macro[3])

    return re.sub(r"(#define \w+)\((\w[^)]*)\)(.*)", hide_arguments, code)


def definitions(file: Path) -> set[str]:
    enumerated = re.findall(r"\w+", " ".join(re.findall(r"\benum {([^}]*)}", code_of(file))))
    return {"".join(groups) for groups in DEFINITION.findall(code_of(file))}.union(enumerated)


def parameters(file: Path) -> set[str]:
    block = re.search(r"^ \* Parameters:\n((?: \*   .*\n)+)", file.read_text(), re.M)
    names = " ".join(re.findall(r"^ \*   (\S.*?)  ", block[1], re.M)) if block else ""
    return set(re.findall(r"\b[A-Z][A-Z0-9_]*\b\*?", re.sub(r"\(.*?\)", "", names)))


def with_predecessors(file: Path) -> set[Path]:
    line = re.search(r"^ \* Follows: (.*)", file.read_text(), re.M)
    names = re.findall(r"\w+\.(?:h|cu)", line[1]) if line else []
    return {file}.union(*(with_predecessors(kernel_files()[name]) for name in names))


def covers(parameter: str, macro: str) -> bool:
    return fnmatchcase(macro, parameter) or macro == parameter + "_WIDTH"


def parameter_faults(file: Path) -> list[str]:
    if kernel_files().get(file.name) != file:
        return []
    visible = with_predecessors(file)
    defined = IN_EVERY_MODULE.union(*map(definitions, [DIALECT, PRELUDES[file.suffix], *visible]))
    declared = set[str]().union(*map(parameters, visible))
    used = {use[1] for use in MACRO.finditer(code_of(file)) if use[0] not in defined}
    undeclared = [macro for macro in used if not any(covers(parameter, macro) for parameter in declared)]
    followers = [other for other in kernel_files().values() if file in with_predecessors(other)]
    used = {use[1] for other in followers for use in MACRO.finditer(code_of(other))}
    unused = [parameter for parameter in parameters(file) if not any(covers(parameter, macro) for macro in used)]
    return [
        f"{file.relative_to(GPU.parents[1])}: {fault}: {' '.join(sorted(names))}"
        for fault, names in (("undeclared parameters", undeclared), ("unused parameters", unused))
        if names
    ]
