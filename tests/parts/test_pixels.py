"""Fills and pastes, on made-up images in which the right answer is known."""

from dataclasses import replace

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from ratherthan.concepts.parts.control import control
from ratherthan.concepts.parts.edits import edited, filled, paste
from ratherthan.concepts.parts.placing import Placer
from ratherthan.concepts.parts.scene import Layout, Scene
from ratherthan.store.cells import COLOUR, PLACE, SIZE, Cells

CELL, RADIUS = 8, 4.5
GROUND = functional.pad(-functional.normalize(torch.ones(PLACE.stop), dim=0), (0, SIZE - PLACE.stop))
GRIDS = st.sampled_from([(14, 14), (12, 20), (20, 12)])
WAVES = torch.randn(2, PLACE.stop // 2, generator=torch.Generator().manual_seed(0)) / 2


def scene_of(gallery, grid, shift=(0, 0), scale=1.0, mirrored=False):
    """One round object in that pose. Its first two colours, and its descriptors, say which point is shown where."""

    def points(step):
        offsets = torch.cartesian_prod(*((torch.arange(side * step) + 0.5) / step - side / 2 for side in grid))
        return (offsets - torch.tensor(shift)) / scale * torch.tensor([1, -1 if mirrored else 1])

    phases = points(1) @ WAVES
    descriptors = functional.pad(
        functional.normalize(torch.cat([phases.sin(), phases.cos()], 1)), (0, SIZE - PLACE.stop)
    )
    descriptors[:, COLOUR] = functional.pad(points(1), (1, 0)) / 10
    descriptors.lerp_(GROUND, (points(1).norm(dim=1, keepdim=True) - RADIUS + 0.5).clamp(0, 1))
    importance = (points(1).square().sum(1) / -18).exp()
    layout = Layout(Cells(descriptors, importance / importance.mean()), replace(gallery.store.fitted_parts, grid=grid))
    inputs = functional.pad(points(CELL), (0, 1)).T.unflatten(1, [CELL * side for side in grid]).contiguous()
    return Scene(layout, (128 + 6 * inputs).clamp(0, 255).byte().permute(1, 2, 0).numpy(), inputs)


def block(shape, top, left, height, width):
    mask = np.zeros(shape, bool)
    mask[top : top + height, left : left + width] = True
    return mask


@given(
    grid=GRIDS,
    place=st.tuples(st.integers(-2, 0), st.integers(-2, 0)),
    shift=st.tuples(st.floats(-2, 2), st.floats(-2, 2)),
    scale=st.sampled_from([0.8, 1.0, 1.25]),
    mirrored=st.booleans(),
)
def test_a_paste_from_a_copy_in_another_pose_lands_where_it_belongs(gallery, grid, place, shift, scale, mirrored):
    source, query = scene_of(gallery, grid), scene_of(gallery, grid, shift, scale, mirrored)
    cells = block(grid, grid[0] // 2 + place[0], grid[1] // 2 + place[1], 3, 2)
    edit = paste(query, source, cells, Placer(query.layout).place(source.layout, cells))
    assert not query.layout.is_one_surface, "matching its exposure would hide a wrong place"
    strayed = (edit.values - query.inputs).norm(dim=0)[edit.mask]
    assert strayed.max() < 0.85, "in cells"
    assert 0.85 < edit.mask.sum() / edit.source_mask.sum() / scale**2 < 1.25


@given(grid=GRIDS, corner=st.tuples(*[st.integers(0, 90)] * 2), sides=st.tuples(*[st.integers(1, 60)] * 2))
def test_a_fill_invents_no_value_outside_the_range_of_its_rim(gallery, grid, corner, sides):
    plain = scene_of(gallery, grid)
    hole = block(plain.size, *corner, *sides)
    rim = (
        functional.max_pool2d(torch.from_numpy(hole)[None].float(), 2 * CELL + 3, 1, CELL + 1)[0].bool().numpy() & ~hole
    )
    noise = torch.rand(3, *plain.size, generator=torch.Generator().manual_seed(sum(corner)))
    # The hole itself, and all that is far from it, lie outside the rim's range of 0.4 to 0.6.
    inputs = torch.where(torch.from_numpy(rim), 0.4 + 0.2 * noise, noise.round())
    scene = Scene(plain.layout, (255 * inputs).byte().permute(1, 2, 0).numpy(), inputs)
    photo = edited(inputs, [filled(scene, torch.from_numpy(hole).float())])
    assert torch.equal(photo[:, ~hole], inputs[:, ~hole])
    assert (photo[:, hole] - 0.5).abs().max() <= 0.1 + 1e-4


@given(grid=GRIDS, seed=st.integers(0, 99), is_paste=st.booleans())
def test_the_control_changes_the_same_shape_elsewhere(gallery, grid, seed, is_paste):
    source, query = scene_of(gallery, grid), scene_of(gallery, grid)
    query.inputs[2] = torch.rand(query.size, generator=torch.Generator().manual_seed(0)) + 1
    cells = block(grid, 4, 5, 3, 2)
    edit = paste(query, source, cells, Placer(query.layout).place(source.layout, cells))
    edit = edit if is_paste else filled(query, edit.alpha)
    photo = control(query, [edit], np.random.default_rng(seed))
    changed = (photo != query.inputs).any(0).numpy()
    assert not (changed & edit.mask).any()
    assert len(np.unique(np.argwhere(changed) - np.argwhere(edit.mask), axis=0)) == 1
    # Only the source is 0 in the third colour, and the first two say which of its pixels is shown.
    pasted = photo[:2, photo[2].abs() < 1e-4]
    assert bool(pasted.numel()) == is_paste
    rows, columns = (CELL * (pasted + torch.tensor(grid)[:, None] / 2)).int().numpy()
    assert not (is_paste and edit.source_mask[rows, columns].any())
