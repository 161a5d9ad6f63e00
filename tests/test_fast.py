"""The faster paths, against PyTorch's plain ones."""

import copy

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
        with torch.autocast("cpu", enabled=precision == "bf16"), fast.fixed_weights({}, CPU):
            for x in torch.randn(1, 1, 48), torch.randn(5, 3, 48), torch.randn(48, 200).T:
                plain = F.linear(x, layer.weight, layer.bias)
                torch.testing.assert_close(layer(x), plain, atol=close, rtol=0)
        layer.weight.data.normal_(std=0.1)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this PyTorch has no oneDNN")
@pytest.mark.parametrize("kind", ["t5", "biased"])
def test_training_through_onednn_gives_the_plain_gradients(kind, monkeypatch):
    torch.manual_seed(0)  # only matrices of 512 or more each way take that path
    config = model.T5Config(600, d_ff=512, num_layers=1, num_decoder_layers=1, dropout_rate=0)
    plain = model.T5(config) if kind == "t5" else torch.nn.Linear(512, 640)
    ours = fast.accelerate(copy.deepcopy(plain)) if kind == "t5" else fast.Linear(512, 640)
    ours.load_state_dict(plain.state_dict())
    x = torch.randn(4, 2, 512)[:, 0]  # with gaps between its rows
    batch = collate([Example([5, 6, 1], [7, 1]), Example([8, 1], [9, 4, 1])], CPU)
    monkeypatch.setattr(fast, "mkl_is_slow", lambda: True)
    gradients = []
    for net in plain, ours:
        loss = net(batch) if kind == "t5" else net(x).relu_().sum()
        gradients.append(torch.autograd.grad(loss, list(net.parameters())))
    for plain, ours in zip(*gradients, strict=True):
        assert (plain - ours).norm() <= 1e-3 * plain.norm()


@torch.inference_mode()
def test_one_query_in_bf16_attends_as_the_fused_kernel_does():
    torch.manual_seed(0)
    attention = model.Attention(16, 8, 64, dropout=0.5, scale=0.5, linear_bias=False).eval()
    k, v = torch.randn(2, 12, 8, 300, 64)[..., :200, :]
    x, bias = torch.randn(12, 1, 16), torch.randn(1, 8, 1, 200)
    assert fast.fused_is_slow(x, k.bfloat16()) and not fast.fused_is_slow(x, k)
    with torch.autocast("cpu"):
        rounded = fast.accelerate(torch.nn.Sequential(copy.deepcopy(attention)))[0](x, k.bfloat16(), v.bfloat16(), bias)
    torch.testing.assert_close(rounded.float(), attention(x, k, v, bias), atol=0.02, rtol=0)


def test_accelerating_keeps_the_parameters_and_every_edit_to_the_model(monkeypatch):
    torch.manual_seed(0)
    plain = model.T5(model.T5Config(50, 16, 4, 32, 1, 1, 2)).eval()
    ours = fast.accelerate(copy.deepcopy(plain))
    assert list(ours.state_dict()) == list(plain.state_dict())
    batch = collate([Example([5, 6, 1], [7, 1]), Example([8, 1], [9, 4, 1])], CPU)
    losses = {ours(batch).item()}
    for kind, name in (
        (model.Attention, "forward"),
        (model.FeedForward, "forward"),
        (model.T5, "logits"),
        (model.Batch, "loss"),
    ):
        before = getattr(kind, name)
        monkeypatch.setattr(kind, name, lambda *inputs, before=before: 2 * before(*inputs))
        torch.testing.assert_close(ours(batch), plain(batch))
        losses.add(ours(batch).item())
    assert len(losses) == 5
    assert model.generate(ours, [[5, 6, 1]], [9]) == model.generate(plain, [[5, 6, 1]], [9])


@pytest.mark.parametrize("options", [{"reduction": "sum"}, {"reduction": "sum", "label_smoothing": 0.2}, {}])
def test_cross_entropy_is_pytorchs_and_leaves_its_logits_alone(options):
    torch.manual_seed(0)
    logits = torch.randn(5, 9, requires_grad=True)
    before = logits.detach().clone()
    plain = F.cross_entropy(logits, torch.arange(5), **options)
    with fast.FasterFunctions():
        ours = F.cross_entropy(logits, torch.arange(5), **options)
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(*(torch.autograd.grad(3 * loss, logits) for loss in (ours, plain)))
    assert logits.equal(before)
