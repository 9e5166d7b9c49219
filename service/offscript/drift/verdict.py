"""The result of comparing one window with its reference."""

from dataclasses import dataclass
from typing import Literal

Status = Literal["ok", "drift", "too_little_data"]

FEWEST_CONVERSATIONS = 10


@dataclass(frozen=True, slots=True)
class Verdict:
    status: Status
    conversations: int
    flowkl: float
    threshold: float

    @property
    def drifted(self) -> bool:
        return self.status == "drift"
