"""Are heatmaps sound on pretrained models? Their totals, and what blanking their best pixels does."""

import argparse
from statistics import fmean

import timm
import torch
from common import DATA, MODELS, WORK, markdown
from PIL import Image
from torch.nn import functional

import ratherthan
from ratherthan.models.libraries import own_preprocessing

PHOTOS = ["teapot_vase_wild/teapot", "teapot_vase_wild/vase", "clothing/test/shirt"]
CONCEPTS, BLANKED = 3, 0.1


def activation(model, layer, images, channel):
    """The channel's mean, in the unmodified model. VGG's is read after its ReLU, which works in place."""
    seen = []
    with torch.no_grad(), model.get_submodule(layer).register_forward_hook(lambda m, i, output: seen.append(output)):
        model(images)
    return seen[0][:, channel].mean((1, 2)) if seen[0].ndim == 4 else seen[0][:, :, channel].mean(1)


def smoothed(heatmap):
    return functional.avg_pool2d(heatmap[None], 9, 1, 4, count_include_pad=False)[0]


def masks(heatmap):
    """The tenth of the pixels that rank highest, then that shape moved by half the image three ways.

    A moved shape has the same area, and no pixel in common with the first.
    """
    scores, count = smoothed(heatmap), int(BLANKED * heatmap.numel())
    best = scores >= scores.flatten().topk(count).values[-1]
    half = len(scores) // 2
    moved = [scores.roll(shift, (0, 1)).masked_fill(best, -torch.inf) for shift in ((half, 0), (0, half), (half, half))]
    return torch.stack([best, *(one >= one.flatten().topk(int(best.sum())).values[-1] for one in moved)])


def overlay(preprocessing, image, heatmap):
    strength = (smoothed(heatmap) / smoothed(heatmap).max()).clamp(0, 1)
    dimmed = preprocessing.unit(image).lerp(torch.zeros(1), 0.85 * (1 - strength))
    return preprocessing.picture(preprocessing.normalise(dimmed))


def measure(name, files, sheet, row):
    model = timm.create_model(name, pretrained=True).eval()
    net, preprocessing = ratherthan.ConceptModel(model), own_preprocessing(model)
    ratios, at_best, elsewhere = [], [], []
    for column, file in enumerate(files):
        (image,) = preprocessing.inputs([preprocessing.pixels(file)]).contiguous()
        (relevance,) = net.relevance(image[None])
        channels = relevance.topk(CONCEPTS).indices.tolist()
        whole, *maps = net.heatmaps(image, concepts=[range(len(relevance)), *([channel] for channel in channels)])
        assert whole.isfinite().all()
        ratios += (
            torch.stack([whole, *maps]).sum((1, 2)) / torch.cat([relevance.sum()[None], relevance[channels]])
        ).tolist()
        sheet.paste(overlay(preprocessing, image, maps[0]), (224 * column, 224 * row))
        for channel, heatmap in zip(channels, maps, strict=True):
            before, *after = activation(
                model, net.layer, torch.cat([image[None], image * ~masks(heatmap)[:, None]]), channel
            )
            # In a signed layer, a concept is lowered when its value moves towards zero.
            falls = (before - torch.stack(after)) * before.sign()
            at_best.append((float(falls[0]), float(before.abs())))
            elsewhere.append(float(falls[1:].mean()))
    level = fmean(before for _, before in at_best)
    best, other = fmean(fall for fall, _ in at_best) / level, fmean(elsewhere) / level
    return [net.layer, f"{min(ratios):.2f} to {max(ratios):.2f}", f"{best:.0%}", f"{other:.0%}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=4, help="from each of three folders")
    parser.add_argument("--only", default="")
    options = parser.parse_args()
    files = [file for folder in PHOTOS for file in sorted((DATA / folder).iterdir())[: options.photos]]
    models = {title: name for title, name in MODELS.items() if options.only in title}
    sheet = Image.new("RGB", (224 * len(files), 224 * len(models)))
    rows = [[title, *measure(name, files, sheet, row)] for row, (title, name) in enumerate(models.items())]
    WORK.mkdir(exist_ok=True)
    sheet.save(WORK / "heatmaps.jpg")
    print(markdown(["model", "layer", "total ÷ relevance", "fall, best pixels blanked", "fall, elsewhere"], rows))


if __name__ == "__main__":
    main()
