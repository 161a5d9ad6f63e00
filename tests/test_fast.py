"""The faster paths, against PyTorch's plain ones."""

import pytest
import torch
import torch.nn.functional as F

import model
from data import Example
from model import collate
from nanocogs import fast

CPU = torch.device("cpu")


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("bias", [True, False])
@torch.inference_mode()
def test_packed_products_are_the_plain_ones_and_never_stale(precision, bias, monkeypatch):
    monkeypatch.setattr(fast, "mkl_is_slow", torch.backends.mkldnn.is_available)
    torch.manual_seed(0)
    layer, close = fast.Linear(48, 70, bias), 1e-5 if precision == "fp32" else 0.03
    for _ in range(2):
        with torch.autocast("cpu", enabled=precision == "bf16"), fast.fixed_weights(CPU):
            for x in torch.randn(1, 1, 48), torch.randn(5, 3, 48), torch.randn(48, 200).T:
                plain = F.linear(x, layer.weight, layer.bias)
                torch.testing.assert_close(layer(x), plain, atol=close, rtol=0)
        layer.weight.data.normal_(std=0.1)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this PyTorch has no oneDNN")
@pytest.mark.parametrize("kind", ["t5", "biased"])
def test_training_through_onednn_gives_the_plain_gradients(kind, monkeypatch):
    torch.manual_seed(0)  # only matrices of 512 or more each way take that path
    config = model.T5Config(600, d_ff=512, num_layers=1, num_decoder_layers=1, dropout_rate=0)
    net, x = model.T5(config) if kind == "t5" else fast.Linear(512, 640), torch.randn(2, 3, 512)
    batch, product, calls, gradients = (
        collate([Example([5, 6, 1], [7, 1]), Example([8, 1], [9, 4, 1])], CPU),
        fast.onednn,
        [],
        [],
    )
    monkeypatch.setattr(fast, "onednn", lambda *args: calls.append(1) or product(*args))
    for slow in False, True:
        monkeypatch.setattr(fast, "mkl_is_slow", lambda slow=slow: slow)
        loss = net(batch) if kind == "t5" else net(x).relu_().sum()
        gradients.append(torch.autograd.grad(loss, list(net.parameters())))
        assert bool(calls) == slow
    for plain, ours in zip(*gradients, strict=True):
        assert (plain - ours).norm() <= 1e-3 * plain.norm()


@torch.inference_mode()
def test_one_query_in_bf16_attends_as_the_fused_kernel_does():
    torch.manual_seed(0)
    attention = model.Attention(16, 8, 64, dropout=0.5, scale=0.5, linear_bias=False).eval()
    k, v = torch.randn(2, 12, 8, 300, 64)[..., :200, :]
    x, bias = torch.randn(12, 1, 16), torch.randn(1, 8, 1, 200)
    assert fast.fused_is_slow(x.bfloat16(), k) and not fast.fused_is_slow(x, k)
    with torch.autocast("cpu"):
        rounded = attention(x, k.bfloat16(), v.bfloat16(), bias)
    torch.testing.assert_close(rounded.float(), attention(x, k, v, bias), atol=0.02, rtol=0)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this PyTorch has no oneDNN")
def test_onednn_gets_no_matrix_with_gaps_between_its_rows(monkeypatch):
    torch.manual_seed(0)
    layer, x, product, given = fast.Linear(512, 512), torch.randn(4, 2, 512)[:, 0], fast.onednn, []
    monkeypatch.setattr(fast, "mkl_is_slow", lambda: True)
    monkeypatch.setattr(fast, "onednn", lambda a, b: given.append(b) or product(a, b))
    layer(x).sum().backward()
    assert [b.is_contiguous() or b.T.is_contiguous() for b in given] == [True] * 3
    torch.testing.assert_close(layer.weight.grad, x.sum(0).expand(512, -1))


@pytest.mark.parametrize("options", [{"reduction": "sum"}, {"reduction": "sum", "label_smoothing": 0.2}, {}])
def test_cross_entropy_is_pytorchs_and_leaves_its_logits_alone(options):
    torch.manual_seed(0)
    logits = torch.randn(5, 9, requires_grad=True)
    before = logits.detach().clone()
    ours, plain = (loss(logits, torch.arange(5), **options) for loss in (fast.cross_entropy, F.cross_entropy))
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(*(torch.autograd.grad(3 * loss, logits) for loss in (ours, plain)))
    assert logits.equal(before)
