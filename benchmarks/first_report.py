"""From a folder to a report, beside the first release.

python benchmarks/first_report.py [AVX2] [all], where the default is AVX2
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean

import lance
import released
from common import DATA, PAIRS, PATHS, ROOT, markdown


def megabytes(folder):
    """A file with two names counts once."""
    return sum({one.st_ino: one.st_size for one in (path.stat() for path in folder.rglob("*"))}.values()) / 1e6


def measured(package, words, path):
    """Seconds to the report and to the end, the folder's MB, and the gallery's KB an image."""
    with tempfile.TemporaryDirectory() as scratch:
        out, start = Path(scratch, "out"), time.perf_counter()
        with released.started(package, Path(scratch, "cache"), *words, "--out", out, **PATHS[path]) as process:
            while process.poll() is None and not (out / "report.html").exists():
                time.sleep(0.1)
            ready = time.perf_counter() - start
            assert process.wait() == 0, words
        end, rows = time.perf_counter() - start, out / "gallery" / "images.lance"
        return ready, end, megabytes(out), 1000 * megabytes(rows) / lance.dataset(rows).count_rows()


def first_pair(folder):
    birds, *classes = PAIRS["albatrosses"]
    for source in (one for name in classes for one in (DATA / birds).glob(f"*/{name}")):
        shutil.copytree(source, folder / source.parent.name / source.name)
    return folder


def main():
    times, sizes = [], {}
    with tempfile.TemporaryDirectory() as scratch:
        sets = {"albatrosses": first_pair(Path(scratch)), "wolves": DATA / "husky_wolf", "clothing": DATA / "clothing"}
        works = {f"`run`, {name}": ["run", folder, "--model", "resnet50"] for name, folder in sets.items()}
        for path in sys.argv[1:] or ["AVX2"]:
            gains = []
            for title, words in (works | {"`demo`": ["demo"]}).items():
                now, then = (measured(package, words, path) for package in (ROOT / "src", released.source()))
                gains.append((then[0] / now[0], then[1] / now[1]))
                figures = *(f"{one:.0f}" for one in (*now[:2], then[1])), *(f"{gain:.1f}×" for gain in gains[-1])
                times.append([path, title, *figures])
                sizes[title] = [f"{one[column]:,.0f}" for column in (2, 3) for one in (now, then)]
                print(times[-1], sizes[title], file=sys.stderr, flush=True)
            means = (f"{geometric_mean(column):.1f}×" for column in zip(*gains[: len(works)], strict=True))
            times.insert(-1, [path, "`run`, geometric mean", "", "", "", *means])
    header = ["instructions", "work", "report, s", "with the study, s", "0.1.0, s", "speed-up", "with the study"]
    print(markdown(header, times), end="\n\n")
    header = ["work", "folder, MB", "0.1.0", "KB an image", "0.1.0"]
    print(markdown(header, [[title, *row] for title, row in sizes.items()]))


if __name__ == "__main__":
    main()
