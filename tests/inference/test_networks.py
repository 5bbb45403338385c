import torch
from torch.nn import functional

from inference.field import CELL
from inference.networks import contrast, enlarge, lighting, local_mean


def test_contrast_is_the_picture_against_its_bilinearly_enlarged_background():
    picture = 255 * torch.rand(2, 3, 40, 56, generator=torch.Generator().manual_seed(0))
    inside = torch.ones(2, 1, 5, 7)
    inside[..., 0, :2] = 0
    background, gain, spread = lighting(picture, inside, 3)
    torch.testing.assert_close(
        background, local_mean(functional.avg_pool2d(picture, CELL), inside, 3)
    )
    expected = (picture - enlarge(background, CELL)) * enlarge(gain * inside / spread, CELL)
    torch.testing.assert_close(
        contrast(picture, inside, 3), expected.clamp(-8, 8), atol=1e-4, rtol=0
    )
