"""Losses that pick each row's score by its label."""

from tensorplan.ir import Facts, Op, Work, family
from tensorplan.ops.norm import SOFTMAX_WEIGHT


@family
class LabelLoss(Op):
    """scores [batch, classes, ...], labels [batch, ...]. Gives the loss and log-probabilities."""

    is_reduced: bool  # to one number
    normalizes: bool  # by a softmax, where the scores are not log-probabilities yet
    arity = 2

    def infer(self, operands: Facts) -> Facts:
        scores, labels = operands
        return [scores.like(() if self.is_reduced else labels.shape), scores.typed()]

    def work(self, operands: Facts, outputs: Facts) -> Work:
        scores, labels = operands
        softmax = scores.size * SOFTMAX_WEIGHT if self.normalizes else 0
        return Work(softmax + 2 * labels.size)
