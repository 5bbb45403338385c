"""Train NFOVSTN's networks on most photographs, and its SVM on the rest."""

from collections.abc import Sequence

import numpy as np
import torch
from sklearn.svm import SVC
from torch import Tensor
from torch.nn import functional

from inference.engines.nfovstn import HIDDEN, SUPPORT, Nfovstn, RbfSvm
from inference.engines.nfovstn_candidates import PATCH
from inference.field import Field
from inference.networks import mixed_precision
from inference.training.engines.course import Course
from inference.training.labels import LabelsError
from inference.training.loop import Losses, Schedule
from inference.training.prepared import FOLDS, Example
from inference.training.views import Dice, random_view

SCHEDULE = Schedule(5500, 1e-3, encoder_rate_share=0.2)
BATCH = 256


def train(network: Nfovstn, examples: Sequence[Example], course: Course) -> Sequence[Example]:
    """The SVM must see candidates that the networks have not learnt by heart."""
    unseen = examples[::FOLDS]
    seen = [each for each in examples if each not in unseen] or unseen
    squares, *others, truth = _labelled(network, seen, course)
    weights = torch.where(truth, 3.0, 1.0)  # few candidates are microaneurysms
    dice = Dice(course.batch(BATCH), network.device)

    def losses() -> Losses:
        chosen = torch.multinomial(weights, dice.count, replacement=True)
        quarter_turns = dice.uniform(0, 4).floor() * (torch.pi / 2)
        view = random_view(dice, dice.log_uniform(0.85, 1.1), 0.06, quarter_turns)
        turned = view.sample(squares[chosen], PATCH) * dice.log_uniform(0.75, 1.3)
        with mixed_precision(network.device):
            features = network.sequencer(turned, *(each[chosen] for each in others))
        logits = network.sequencer.logit(features)[:, 0]
        target = truth[chosen].float()
        return {"entropy": functional.binary_cross_entropy_with_logits(logits, target)}

    course.stage("sequencer", network.sequencer, losses, SCHEDULE)
    *arguments, answers = _labelled(network, unseen, course)
    some = torch.randperm(len(answers), device=network.device)[:SUPPORT]
    with torch.no_grad():
        batches = ([each[part] for each in arguments] for part in torch.split(some, BATCH))
        features = torch.cat([network.sequencer(*batch) for batch in batches])
    fit_svm(network.svm, features, answers[some])
    return unseen


def fit_svm(svm: RbfSvm, features: Tensor, truth: Tensor) -> None:
    gamma = 1 / HIDDEN  # the features are z-scores
    fitted = SVC(gamma=gamma, class_weight={True: 3}).fit(features.cpu(), truth.cpu())
    count = len(fitted.support_)
    svm.vectors[:count] = torch.tensor(fitted.support_vectors_)
    svm.coefficients[:count] = torch.tensor(fitted.dual_coef_[0])
    svm.intercept.fill_(float(fitted.intercept_[0]))
    svm.gamma.fill_(gamma)


def _labelled(network: Nfovstn, examples: Sequence[Example], course: Course) -> list[Tensor]:
    """The sequencer's arguments for all candidates, then whether each is on a microaneurysm."""

    def one(example: Example, field: Field) -> list[Tensor]:
        if (described := network.describe(field)) is None:
            return []
        circles, features = described
        near = functional.max_pool2d(course.masks(example, network.kinds), 3, 1, 1)[0] > 0.5
        columns, rows = torch.tensor(circles[:, :2].T.astype(np.int64), device=network.device)
        return [*features, near[rows, columns]]

    found = filter(None, course.fields(one, examples))
    columns = [torch.cat(each) for each in zip(*found, strict=True)]
    if not columns or not columns[-1].any():
        raise LabelsError("no candidate lies on an outlined microaneurysm; add more photographs")
    return columns
