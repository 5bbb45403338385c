import torch

from inference.training.lesion_training import lesion_dice_loss


def test_missing_a_small_lesion_costs_nearly_as_much_as_missing_a_large_one():
    small, large = torch.zeros(2, 1, 1, 128, 128)
    small[..., 16:20, 16:20] = large[..., 80:96, 80:96] = 1
    both, known = small + large, torch.ones(1, 1)
    assert lesion_dice_loss(both, both, known) == 0
    assert lesion_dice_loss(large, both, known) > 0.9 * lesion_dice_loss(small, both, known) > 0.2
    assert lesion_dice_loss(small, both, 0 * known) == 0
