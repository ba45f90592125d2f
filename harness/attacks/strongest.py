"""The default attack, which each domain puts together from its best ones."""

from harness.core.behaviour import ACCESS_LEVELS, Access
from harness.models.classifier import Classifier
from harness.protocol.attack import Attack


class Strongest(Attack):
    """Picks its stages by the threat and by what the model shows. Where one learns nothing, the next kind takes over.

    Args:
        access: The most that the attack uses of a model: `gradients`, `scores` or `labels`. If a model shows less, the
            attack adapts.
    """

    kind = "strongest"
    restarts_itself = True
    lends_examples = True
    access: Access = "gradients"

    def access_to(self, model: Classifier) -> Access:
        return min(self.access, model.access, key=ACCESS_LEVELS.index)
