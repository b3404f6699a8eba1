"""A zoo of torch modules, exported at each opset, against torch itself."""

import io
import warnings

import numpy as np
import onnx
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.nn import functional as F

import reluc
from reluc_models.io.onnx.importer import from_model

SHAPE = (2, 4, 4)
NEWEST_LEGACY = 20  # The last opset of torch's quick exporter.
MASK = torch.arange(32).reshape(SHAPE) % 3 == 0


class Convex(nn.Module):
    """An input-convex network, whose weights are kept positive by a softplus."""

    def __init__(self):
        super().__init__()
        self.first = nn.Linear(32, 5)
        self.raw = nn.Parameter(torch.randn(2, 5))

    def forward(self, x):
        return F.linear(self.first(x.flatten(1)).relu(), F.softplus(self.raw))


def assigned(x):
    y = x.clone()
    y[:, 0, 1:3] = x[:, 1, :2].relu()
    return y


def zoo():
    """Each member as (the first opset at which torch exports it, a function of a batch of SHAPE)."""
    torch.manual_seed(0)
    norm = nn.BatchNorm2d(2)
    norm(3 * torch.randn(5, *SHAPE) + 1)
    w = torch.randn(4, 3)
    grid = 2.4 * torch.rand(1, 2, 3, 2) - 1.2
    return {
        "squeeze": (9, lambda x: x[:, :1, :, :1].squeeze(3).amax(1)),
        "unsqueeze": (9, lambda x: x.unsqueeze(-1).unsqueeze(1).amin(-2)),
        "view": (9, lambda x: x.view(x.size(0), -1)),
        "integer shapes": (10, lambda x: x.reshape(x.size(0), x.size(2) // 3 + 1, -1)[:, :, : 7 % x.size(3)]),
        "slices": (10, lambda x: x[:, :, ::2, -3:].flip(2)),
        "split": (9, lambda x: torch.stack(x.split([1, 3], 2)[1].unbind(1), -1).mean(2)),
        "chunk": (9, lambda x: torch.maximum(*x.chunk(2, 3))),
        "pad": (9, lambda x: F.pad(F.pad(x, (1, 2, 0, 1), mode="reflect"), (1, -1), value=0.5)),
        "clamp": (9, lambda x: x.clamp(-0.5, 1.0) + x.clamp(min=0.2) + F.relu6(4 * x)),
        "reductions": (9, lambda x: x.sum((1, -1)) + x.mean(-2).amax(1) + x.norm(1, dim=(1, 2))),
        "layers": (9, nn.Sequential(nn.Conv2d(2, 2, 3, padding=1), nn.PReLU(2), norm, nn.Dropout(), nn.Linear(4, 2))),
        "pools": (10, nn.Sequential(nn.MaxPool2d(3, 2, 1, ceil_mode=True), nn.AvgPool2d(2, 1, 1), nn.LeakyReLU())),
        "transposed": (9, nn.ConvTranspose2d(2, 4, 3, stride=2, padding=1, output_padding=1, groups=2, dilation=2)),
        "nearest": (9, nn.Upsample(scale_factor=2)),
        "bilinear": (11, nn.Upsample(size=(3, 7), mode="bilinear", align_corners=True)),
        "bicubic": (11, nn.Upsample(scale_factor=1.5, mode="bicubic")),
        "grid": (16, lambda x: F.grid_sample(x, grid, align_corners=False)),
        "fold": (18, lambda x: F.fold(x.reshape(1, 8, 4), (3, 3), 2)),
        "shuffle": (9, lambda x: F.pixel_shuffle(x.reshape(1, 8, 2, 2), 2).repeat(1, 1, 2, 1)),
        "einsum": (12, lambda x: torch.einsum("b...i,ij->bj...", x, w)),
        "mask": (9, lambda x: torch.where(MASK, x, 2 * x).masked_fill(~MASK[0], 0.5)),
        "where": (9, lambda x: torch.where(x > 0, x, 0.1 * x) + torch.where(x <= 1, x, torch.ones_like(x))),
        "cumsum": (11, lambda x: x.cumsum(2)),
        "triangle": (14, lambda x: x.triu(1)),
        "assignment": (11, assigned),
        "hard sigmoid": (9, lambda x: F.hardsigmoid(3 * x)),
        "soft shrink": (9, nn.Softshrink(0.3)),
        "convex": (9, Convex()),
    }


class Zoo(nn.Module):
    """The members side by side, as one export takes far less time than many."""

    def __init__(self, opset):
        super().__init__()
        self.members = {name: member for name, (first, member) in zoo().items() if first <= opset}
        self.parts = nn.ModuleList(member for member in self.members.values() if isinstance(member, nn.Module))
        self.eval()

    def forward(self, x):
        return tuple(member(x) for member in self.members.values())


def exported(module, opset, **options):
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, (torch.zeros(1, *SHAPE),), file, opset_version=opset, dynamo=False, **options)
    return onnx.load_model_from_string(file.getvalue())


def assert_same_as_torch(f, module):
    for x in 2 * torch.randn(4, 1, *SHAPE, generator=torch.Generator().manual_seed(1)):
        expected = [y.detach().numpy().ravel() for y in module(x)]
        parts = np.split(f.reference(x.ravel()), np.cumsum([len(y) for y in expected])[:-1])
        for name, ours, theirs in zip(module.members, parts, expected, strict=True):
            assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("opset", range(9, NEWEST_LEGACY + 1))
def test_the_zoo_equals_torch(opset):
    module = Zoo(opset)
    # With an open batch, the shapes are computed in the graph.
    batch = {"input_names": ["x"], "dynamic_axes": {"x": {0: "N"}}} if opset % 2 else {}
    assert_same_as_torch(from_model(exported(module, opset, do_constant_folding=False, **batch)), module)


def test_the_zoo_equals_torch_at_later_opsets():
    module = Zoo(NEWEST_LEGACY)
    model = exported(module, NEWEST_LEGACY)
    for opset in range(NEWEST_LEGACY + 1, onnx.defs.onnx_opset_version() + 1):
        model = onnx.version_converter.convert_version(model, opset)
        assert_same_as_torch(from_model(model), module)


def test_the_zoo_equals_torch_through_its_new_exporter():
    module = Zoo(NEWEST_LEGACY)
    del module.members["soft shrink"]  # This exporter writes it with Sign, which jumps.
    assert_same_as_torch(reluc.from_torch(module, SHAPE), module)


@pytest.mark.parametrize("opset", [9, 13, 15])
@pytest.mark.parametrize("layer", [nn.BatchNorm2d(2), nn.Dropout()], ids=["norm", "dropout"])
def test_training_mode_is_refused(layer, opset):
    if opset < 12 and isinstance(layer, nn.Dropout):
        opset = 12  # Before that a Dropout cannot say that it is training.
    model = exported(layer, opset, training=torch.onnx.TrainingMode.TRAINING, do_constant_folding=False)
    with pytest.raises(reluc.Error, match="training mode"):
        from_model(model)
