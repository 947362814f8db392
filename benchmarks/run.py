"""Rerun benchmarks, and write each one's tables between its <!-- NAME --> marks in docs/."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
MARKED = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- /\2 -->)", re.DOTALL)


def main():
    pages = {
        found[2]: page for page in sorted(HERE.parent.glob("docs/*.md")) for found in MARKED.finditer(page.read_text())
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(pages)}")
    for name in parser.parse_args().names or pages:
        if name not in pages:
            parser.error(f"no page in docs/ has the mark <!-- {name} -->")
        tables = subprocess.check_output([sys.executable, HERE / f"{name}.py"], text=True).strip()
        print(tables, end="\n\n", flush=True)
        page = pages[name]
        page.write_text(
            MARKED.sub(lambda m, n=name, t=tables: f"{m[1]}{t}\n{m[3]}" if m[2] == n else m[0], page.read_text())
        )


if __name__ == "__main__":
    main()
