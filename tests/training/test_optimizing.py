import pytest
import torch

from vlnkit.training.optimizing import clip_gradients, rate_share


@pytest.mark.parametrize(
    ("shape", "shares"),
    [
        ({}, [1, 1, 1, 1, 1, 1, 1]),
        ({"rise": 3}, [1 / 3, 2 / 3, 1, 1, 1, 1, 1]),
        ({"rise": 3, "fall_from": 2, "end": 6}, [1 / 3, 2 / 3, 1, 3 / 4, 2 / 4, 1 / 4, 0]),  # the follower's
        ({"rise": 2, "end": 5}, [1 / 2, 4 / 5, 3 / 5, 2 / 5, 1 / 5, 0, 0]),  # a stage of the speaker's
        ({"rise": 11, "fall_from": 10, "end": 3}, [1 / 11, 2 / 11, 3 / 11, 0, 0, 0, 0]),
    ],
)
def test_the_rate_rises_and_falls(shape, shares):
    assert [rate_share(step, **shape) for step in range(7)] == pytest.approx(shares)


@pytest.mark.parametrize(
    ("sets", "by_value", "clipped"),
    [([[0, 1, 2]], False, [0.6, 0.8]), ([[0], [1], [2]], False, [1, 1]), ([[0, 1], [2]], True, [1, 1])],
)
def test_each_set_of_weights_is_clipped_on_its_own(sets, by_value, clipped):
    weights = [torch.zeros(()) for _ in range(3)]
    weights[0].grad, weights[1].grad = torch.tensor(3.0), torch.tensor(4.0)
    clip_gradients([[weights[place] for place in places] for places in sets], 1.0, by_value)
    assert [weight.grad.item() for weight in weights[:2]] == pytest.approx(clipped, rel=1e-5)
