"""What has to be true of a default explanation in any gallery with parts."""

import pytest
import torch


def assert_edits_are_true(gallery, model, why):
    """`model` is the unmodified one, and gives logits."""
    parts = [concept.id for concept in gallery.concepts.all(kind="parts")]
    fact, foil, original = why.pair.fact, why.pair.foil, why.counterfactual([])
    lists = [[], parts[:3], parts, *([None] if why.proof == "photo" else [])]
    with torch.no_grad():
        logits = model(photos := torch.stack([why.counterfactual(ids) for ids in lists]))
    assert photos.isfinite().all()
    assert not torch.equal(photos[2], original)
    margins = (logits[:, fact] - logits[:, foil]).tolist()
    found = [why.margin_after_swap if ids is None else why.what_if(ids).margin for ids in lists]
    assert found == pytest.approx(margins, abs=1e-4 + 2e-3 * max(map(abs, margins)))
    if why.proof == "photo":
        assert logits[-1].argmax() == foil
        assert (photos[-1] != original).any(0).float().mean() <= why.edited_area + 1e-6 < 1
    else:
        assert "No short list of edits" in why.contrast.notes[0]
    maps = why.heatmaps(concepts=parts[:2])
    assert maps.shape == (len(parts[:2]), *original.shape[1:])
    assert maps.isfinite().all()
    assert all(gallery.concepts.examples(reason.concept.id, count=1) for reason in why.contrast.reasons[:1])
