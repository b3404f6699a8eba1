"""The families of network that verifiers are given, written in torch."""

import warnings

import torch
from torch import nn


def block(inputs, outputs, activation, kernel=3, stride=1, groups=1):
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    nn.init.kaiming_normal_(conv.weight)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), activation)


def classifier(channels):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000 if channels > 500 else 10))


class Residual(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.body = nn.Sequential(block(inputs, outputs, nn.ReLU(), 3, stride), block(outputs, outputs, nn.Identity()))
        self.skip = nn.Identity() if stride == 1 else block(inputs, outputs, nn.Identity(), 1, stride)

    def forward(self, x):
        return torch.relu(self.body(x) + self.skip(x))


def resnet18(width=64):
    layers = [block(3, width, nn.ReLU(), 7, 2), nn.MaxPool2d(3, 2, 1)]
    for inputs, outputs, stride in [(1, 1, 1), (1, 2, 2), (2, 4, 2), (4, 8, 2)]:
        layers += [Residual(inputs * width, outputs * width, stride), Residual(outputs * width, outputs * width, 1)]
    return nn.Sequential(*layers, classifier(8 * width))


def vgg(width=64):
    sizes = [3, width, 2 * width, 4 * width, 8 * width, 8 * width]
    stages = [
        nn.Sequential(block(a, b, nn.ReLU()), block(b, b, nn.ReLU()), nn.MaxPool2d(2, ceil_mode=True))
        for a, b in zip(sizes, sizes[1:])
    ]
    return nn.Sequential(*stages, classifier(8 * width))


def mobilenet(width=64):
    sizes = [width, width, 2 * width, 2 * width, 4 * width, 4 * width, 8 * width, 8 * width]
    stages = [
        nn.Sequential(block(a, a, nn.ReLU6(), 3, b // a, groups=a), block(a, b, nn.ReLU6(), 1))
        for a, b in zip(sizes, sizes[1:])
    ]
    return nn.Sequential(block(3, width, nn.ReLU6(), 3, 2), *stages, nn.Hardsigmoid(), classifier(8 * width))


def yolo(width=64):
    sizes = [3, width // 4, width // 2, width, 2 * width, 4 * width]
    stages = [nn.Sequential(block(a, b, nn.LeakyReLU(0.1)), nn.MaxPool2d(2)) for a, b in zip(sizes, sizes[1:])]
    return nn.Sequential(*stages, nn.MaxPool2d(13, 1, 6), block(4 * width, 125, nn.Sigmoid(), 1))


class UNet(nn.Module):
    def __init__(self, width=64):
        super().__init__()
        self.first = block(3, width, nn.PReLU(width))
        self.down = nn.Sequential(nn.MaxPool2d(2), block(width, 2 * width, nn.PReLU()))
        self.up = nn.ConvTranspose2d(2 * width, width, 2, 2)
        self.last = block(2 * width, 4, nn.Identity())

    def forward(self, x):
        x = self.first(x)
        scores = self.last(torch.cat([x, self.up(self.down(x))], dim=1))
        return scores.view(scores.size(0), scores.size(1), -1).amax(2)


FAMILIES = {"ResNet-18": resnet18, "VGG": vgg, "MobileNet": mobilenet, "YOLO": yolo, "U-Net": UNet}


def save(family, path, width=64, side=224, opset=13):
    """Export a seeded network with an open batch. Returns the module."""
    torch.manual_seed(0)
    module = FAMILIES[family](width).eval()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module,
            torch.zeros(1, 3, side, side),
            path,
            input_names=["x"],
            dynamic_axes={"x": {0: "N"}},
            opset_version=opset,
            dynamo=False,
        )
    return module
