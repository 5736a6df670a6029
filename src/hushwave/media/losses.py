"""The policy for differences between an output and its input."""

import logging
from dataclasses import dataclass

from hushwave.errors import HushwaveError

logger = logging.getLogger(__name__)


class DataLossError(HushwaveError):
    """The output would lack something that the input has."""


@dataclass(frozen=True)
class LossPolicy:
    """Reports on the input `name`, and refuses losses unless `allow_loss` is true."""

    name: str
    allow_loss: bool = False

    def notify(self, message: str) -> None:
        """Log one line that starts with the input's name."""
        logger.warning("%s: %s", self.name, message)

    def report_loss(self, description: str, remedy: str = "") -> None:
        """Raise `DataLossError`, or log `description` if losses are allowed."""
        if not self.allow_loss:
            remedy = f"{remedy}, or " if remedy else ""
            raise DataLossError(
                f"{description}; {remedy}pass --allow-loss (allow_loss=True) to accept the loss"
            )
        self.notify(description)
