"""How long `ask` takes beside plain forward passes, and `suppress` beside the first release."""

import shutil
import sys

import released
import torch
from common import DATA, ROOT, WORK, Crops, markdown, model_for, plain_model, seconds

import ratherthan


@torch.no_grad()
def asking():
    model = model_for("resnet18", "shirts")
    gallery = ratherthan.index(model, Crops(1000, 256), out=WORK / "asking" / "gallery")
    plain, batch = plain_model(model), torch.zeros(8, 3, 224, 224)
    one_pass, rows = seconds(lambda: plain(batch), 9) / len(batch), []
    for words in ("background", "collar", "a bicycle"):
        taken, answer = seconds(lambda words=words: gallery.ask(words)), gallery.ask(words)
        rows.append([words, sum(one.sample for one in answer.findings), f"{taken:.2f}", f"{taken / one_pass:.0f}"])
    return markdown(["warm `ask`, 1,000 images, ResNet-18", "images edited", "seconds", "forward passes"], rows)


def suppressing():
    """Each release suppresses the first concept of its own audit, in its own gallery."""
    times, photos = [], DATA / "husky_wolf"
    for name, package in (("now", ROOT / "src"), ("released", released.source())):
        shutil.rmtree(folder := WORK / "asking" / name, ignore_errors=True)
        script = f"""
import ratherthan
ratherthan.finetune("resnet18", "{photos}", out="{folder}/model")
gallery = ratherthan.index("{folder}/model", "{photos}/test", out="{folder}/gallery", names=False)
print(ratherthan.audit(gallery, sample=8).pairs[0].concepts[0].concept.id)"""
        id = released.python(package, "-c", script).strip()
        words = ["suppress", photos, "--gallery", folder / "gallery", "--concept", id, "--out", folder / "cured"]
        times.append(seconds(lambda p=package, w=words: released.python(p, "-m", "ratherthan", *w), 1, warm=False))
    row = ["`husky_wolf`, ResNet-18", *(f"{one:.0f}" for one in times), f"{times[1] / times[0]:.1f}×"]
    return markdown(["`suppress`, the whole command", "seconds", "0.1.0", "speed-up"], [row])


if __name__ == "__main__":
    print("\n\n".join(globals()[name]() for name in sys.argv[1:] or ("asking", "suppressing")))
