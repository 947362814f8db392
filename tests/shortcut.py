"""A red stamp to plant on drawings, and a network that can learn it."""

import torch
from PIL import ImageDraw
from torch import nn


def stamped(pairs, marked):
    def stamp(image):
        ImageDraw.Draw(image := image.copy()).rectangle((0, 0, 9, 9), "red")
        return image

    return [(stamp(image) if label == marked else image, label) for image, label in pairs]


class SeesRed(nn.Module):
    """The small network's features, and 16 more channels that respond to pure red."""

    def __init__(self, features):
        super().__init__()
        self.shapes, self.red, self.joined = features, nn.Conv2d(3, 16, 8, 8), nn.ReLU()
        self.fc = nn.Linear(64, 2)
        with torch.no_grad():
            self.red.weight.copy_(torch.tensor([1.0, -1, -1]).view(3, 1, 1) / 8 + 0.003 * torch.randn(16, 3, 8, 8))
            self.red.bias.fill_(-36)

    def forward(self, images):
        return self.fc(self.joined(torch.cat([self.shapes(images), self.red(images)], 1)).mean((2, 3)))
