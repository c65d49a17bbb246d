"""Writes the tables of docs/operators.md from the loader's own. With --check, it fails if they are out of date."""

import argparse
import collections
import re
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "operators.md"
MARK = "<!-- From here on, the page is written by tools/operators_page.py. -->\n"
DOMAINS = {
    '""': "The default domain",
    "MACHINE_LEARNING": "ai.onnx.ml",
    "PREVIEW": "ai.onnx.preview",
    "CONTRIBUTED": "com.microsoft",
    "CHANNEL_BLOCKS": "com.microsoft.nchwc",
}
PLACES = {
    "ANY_DEVICE": "Any device",
    "HOST_UNLESS_KNOWN": "Any device if known, else the host",
    "HOST_ONLY": "The host",
}


def operators() -> dict[tuple[str, str], list[str]]:
    """Names, by domain and place."""
    found = collections.defaultdict(list)
    for path in (ROOT / "src" / "formats" / "onnx" / "operators").glob("*.c"):
        source = path.read_text()
        tables = dict(re.findall(r"OnnxOperator (\w+)\[\] = (.*?);", source, re.DOTALL))
        for domain, table in re.findall(r"OPERATOR_SET\((\S+), (\w+)\)", source):
            for name, place in re.findall(rf'\{{"(\w+)",[^}}]*?({"|".join(PLACES)})', tables[table]):
                found[DOMAINS[domain], PLACES[place]].append(name)
    return found


def tables() -> str:
    found, sections = operators(), []
    for domain in DOMAINS.values():
        sections.append(f"## {domain}")
        for place in PLACES.values():
            if names := sorted(found[domain, place]):
                sections.append(textwrap.fill(f"**{place}** ({len(names)}): {', '.join(names)}.", 120))
    return "\n" + "\n\n".join(sections) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    text = PAGE.read_text()
    current = text.partition(MARK)[0] + MARK + tables()
    if not parser.parse_args().check:
        PAGE.write_text(current)
    elif text != current:
        sys.exit(f"{PAGE} is out of date: run {Path(__file__).relative_to(ROOT)}")


if __name__ == "__main__":
    main()
