"""The outcomes of the browser's actions, so that it can wait for each one and show an error beside its field."""

from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass
class Answers:
    """The outcomes of the actions from one view of the page, which numbers them with tickets from 1 up."""

    answered: int = 0  # the last ticket whose outcome the panels show
    refusals: dict[int, str] = field(default_factory=dict)  # by ticket

    def forget(self, heard: int) -> None:
        """Drop the refusals that the view has received, which are those up to the ticket `heard`."""
        self.refusals = {ticket: text for ticket, text in self.refusals.items() if ticket > heard}

    def has_refused(self, tickets: Iterable[int]) -> bool:
        return not self.refusals.keys().isdisjoint(tickets)
