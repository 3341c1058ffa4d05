import torch
import torch.nn.functional as F

from fracsrf_pl.filters.fisher import orthogonality_penalty
from fracsrf_pl.layers.fisher import FisherAutoencoder

ORDERS = [[(1, 0), (0, 1), (2, 0), (0, 2)], [(3, 0), (2, 1), (1, 2), (0, 0)]]


def test_two_passes_equal_one_convolution_with_the_outer_product():
    layer, x = FisherAutoencoder(ORDERS), torch.randn(2, 8, 12, 15)
    layer.u.data.normal_()
    expected = F.conv2d(x, layer.weight.flatten(0, 1)[:, None], groups=8)
    torch.testing.assert_close(layer(x, [0, 1]).responses.movedim(3, 1), expected)


def test_it_starts_as_an_exact_orthogonal_autoencoder():
    layer = FisherAutoencoder(ORDERS)
    encoding = layer(torch.randn(2, 8, 12, 12), [0, 1])
    torch.testing.assert_close(encoding.restored, encoding.responses)
    assert orthogonality_penalty(layer.projection).max() < 1e-10
    assert orthogonality_penalty(layer.backprojection.mT).max() < 1e-10


def test_a_stacks_gradients_do_not_depend_on_the_others():
    layer, x, labels = FisherAutoencoder(ORDERS).double(), torch.randn(40, 8, 12, 12).double(), torch.arange(40) % 3
    alone = torch.autograd.grad(layer.loss(x[:, 4:], labels, [1]).sum(), list(layer.parameters()))
    for parameter in layer.parameters():
        parameter.data[0].normal_()
    together = torch.autograd.grad(layer.loss(x, labels, [0, 1]).sum(), list(layer.parameters()))
    for first, second in zip(alone, together, strict=True):
        assert not first[0].any()
        assert first[1].any()
        torch.testing.assert_close(first[1], second[1])
