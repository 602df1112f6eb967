"""Three sites tell red pictures from blue ones, each with its own CNN on 3×224×224 images. Needs PyTorch."""

import torch
from torch import nn

import peerfuse


def pictures(count):
    """Noise, tinted red for the label 0 and blue for 1."""
    labels = torch.arange(count) % 2
    images = torch.rand(count, 3, 224, 224)
    images[torch.arange(count), 2 * labels] += 0.5
    return images, labels


def trained(filters):
    layers = [nn.Conv2d(3, filters, 7, stride=8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    network = nn.Sequential(*layers, nn.Linear(filters, 2))
    optimiser = torch.optim.Adam(network.parameters(), lr=0.01)
    for _ in range(40):
        images, labels = pictures(8)
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(images), labels).backward()
        optimiser.step()
    return network


def sites():
    torch.manual_seed(0)
    return {
        name: peerfuse.Site(trained(filters), shape=(3, 224, 224), labels={0: "red", 1: "blue"})
        for name, filters in {"north": 8, "south": 12, "west": 16}.items()
    }


if __name__ == "__main__":
    with peerfuse.LocalSwarm(sites()) as swarm:
        print(swarm.predict(pictures(4)[0].numpy()).to_frame())
