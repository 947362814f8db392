"""The near-miss search in a large gallery of real embeddings, against comparing with every image."""

import argparse
import statistics
import time

import psutil
import torch
from common import WORK, Crops, in_own_process, markdown, small_model
from torch.nn import functional

import ratherthan
from ratherthan.data.batches import chunks
from ratherthan.store.queries import ReadImage, run_queries

QUERIES = 500


def searched(folder):
    """Each query's embedding, foil, near miss and seconds, and the MB that searching added."""
    store, crops, results = ratherthan.load(folder, device="cpu").store, Crops(QUERIES, 64, seed=1), []
    queries = [
        query
        for batch in chunks(range(QUERIES), 20)
        for query in run_queries(store, [ReadImage(store.preprocessing.pixels(crops[i][0])) for i in batch])
    ]
    before = psutil.Process().memory_info().rss
    for query in queries:
        start = time.perf_counter()
        ((found, _),) = store.search.closest(query.embedding, 1 - query.prediction)
        results.append((query.embedding.numpy(), 1 - query.prediction, found, time.perf_counter() - start))
    return results, (psutil.Process().memory_info().rss - before) / 2**20


def exact(table, embeddings, foil):
    candidates = table.correct(foil)
    parts = [embeddings @ functional.normalize(table.embeddings(part)).T for part in chunks(candidates, 4096)]
    return candidates[torch.cat(parts, dim=1).argmax(1)].tolist()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=100_000)
    count = parser.parse_args().images
    folder = WORK / f"search-{count}"
    if not (folder / "concepts.json").exists():
        ratherthan.index(small_model(), Crops(count, 64), out=folder, names=False, batch_size=128)
    (results, added), _ = in_own_process(searched, folder)
    embeddings, foils, found, times = zip(*results, strict=True)
    table, embeddings = ratherthan.load(folder).store.table, torch.stack([*map(torch.from_numpy, embeddings)])
    truth = {foil: exact(table, embeddings, foil) for foil in set(foils)}
    right = statistics.fmean(truth[foil][place] == found[place] for place, foil in enumerate(foils))
    size = sum(file.stat().st_size for file in (folder / "images.lance").rglob("*") if file.is_file()) / count
    milliseconds = [
        1000 * value for value in (statistics.median(times), statistics.quantiles(times, n=20)[-1], times[0])
    ]
    header = ["images", "median ms", "95th percentile", "first search", "exact near miss", "MB added", "bytes an image"]
    row = [
        f"{count:,}",
        *(f"{value:.0f}" for value in milliseconds),
        f"{right:.1%} of {QUERIES}",
        f"{added:.0f}",
        f"{size:,.0f}",
    ]
    print(markdown(header, [row]))


if __name__ == "__main__":
    main()
