import copy

import pytest
import torch
from torch import nn

from vlnkit import InputError
from vlnkit.training.muon import build_optimizer


def network():
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Embedding(40, 32), nn.Linear(32, 64), nn.Linear(64, 32), nn.Linear(32, 40, bias=False))
    layers[3].weight = layers[0].weight
    return layers.append(nn.Linear(40, 2))


def test_it_takes_the_steps_of_torchs_muon_and_adamw():
    ours, options = network(), {"lr": 0.01, "weight_decay": 0.5}
    theirs, start = copy.deepcopy(ours), copy.deepcopy(ours.state_dict())
    matrices = [theirs[1].weight, theirs[2].weight]
    optimizers = [
        build_optimizer("muon", ours.parameters(), [ours], **options),
        torch.optim.Muon(matrices, lr=0.02, weight_decay=0.25, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(set(theirs.parameters()) - set(matrices), **options),
    ]
    for _ in range(3):
        for one, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for name, expected in theirs.state_dict().items():  # torch orthogonalises in bf16
        assert (ours.state_dict()[name] - expected).norm() < 0.03 * (expected - start[name]).norm(), name
    assert all(weight.grad is not None for weight in ours.parameters())


def test_an_unknown_name_is_refused():
    with pytest.raises(InputError, match="adamw or muon"):
        build_optimizer("sgd", network().parameters(), [])
