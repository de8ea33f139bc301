"""What became of the browser's actions, so that it can wait for each and show a refusal where it belongs."""

from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass
class Answers:
    """The answers to one view of the page, which numbers its actions with tickets from 1 up."""

    answered: int = 0  # the last ticket whose outcome the panels show
    refusals: dict[int, str] = field(default_factory=dict)  # by ticket

    def forget(self, heard: int) -> None:
        """Drop the refusals up to the last ticket whose answer the view has had."""
        self.refusals = {ticket: text for ticket, text in self.refusals.items() if ticket > heard}

    def has_refused(self, tickets: Iterable[int]) -> bool:
        return not self.refusals.keys().isdisjoint(tickets)
