"""The dialogs that create and delete subscriptions."""

from collections.abc import Callable, Sequence
from typing import Any

from textual.app import App, ComposeResult
from textual.widgets import Input

from k2tui.account.catalogue import Catalogue, Target
from k2tui.account.cleanup import PAUSED_READER_CAVEAT, Removal, remove_subscriptions, subscription_loss
from k2tui.account.streams import some_names
from k2tui.errors import NameTaken, UsageError
from k2tui.model import StartAt, Subscription
from k2tui.temporary import Owner, TempResources, is_temporary
from k2tui.tui.screens.dialog import Confirm, ConfirmByName, Dialog, Row
from k2tui.tui.widgets.controls import Choice
from k2tui.units import plural

_RISK = f"Whatever still reads from one will fail. {PAUSED_READER_CAVEAT}"
_STARTS: dict[StartAt, str] = {
    "latest": "Latest: only what is stored from now on",
    "earliest": "Earliest: all that the stream still holds",
}


class SubscriptionForm(Dialog[str]):
    """Gives the id of the new subscription."""

    def __init__(self, catalogue: Catalogue, target: Target, existing: Sequence[Subscription]) -> None:
        super().__init__(f"Create a subscription to {target.name}", "Create")
        self._catalogue = catalogue
        self._target = target
        self._taken = {subscription.name.lower() for subscription in existing}
        self._start = Choice(_STARTS)

    def compose_body(self) -> ComposeResult:
        name = Input(placeholder="letters, digits, _ and -", compact=True)
        yield Row("Name", name, "It stays until someone deletes it.")
        yield Row("Start at", self._start, "To start at a record, select it and press B.")

    async def submit(self) -> str:
        name = self.query_one(Input).value.strip()
        if name.lower() in self._taken:  # K2 would hand back the old one, wherever it has got to
            raise NameTaken(f"{self._target.name} already has {name}.", "Choose another name.")
        subscription_id = await self._catalogue.create_subscription(self._target, name, self._start.value)
        caution = (
            " Its name marks it as temporary, so a clean-up may delete it." if is_temporary(name) else ""
        )
        self.app.notify(f"Created {name}.{caution}")
        return subscription_id


async def delete_subscriptions(
    app: App[Any],
    catalogue: Catalogue,
    resources: TempResources,
    chosen: Sequence[tuple[Target, Subscription]],
    on_removal: Callable[[Removal], object],
) -> None:
    """Deletes all or, if the user declines any question, none. Call it in a worker."""
    catalogue.require_writable("delete a subscription")
    subscriptions = [subscription for _, subscription in chosen]
    temporary = [each for each in subscriptions if is_temporary(each.name)]
    if any(resources.owner(each.name) is Owner.THIS_RUN for each in temporary):
        raise UsageError(
            "This k2tui is reading from that subscription.", "It is deleted when you leave the stream."
        )
    questions: list[Confirm] = []
    if temporary:
        count = plural(len(temporary), "temporary subscription")
        loss = f"This deletes {some_names(temporary)}.\n\n{_RISK}"
        questions.append(Confirm(f"Delete {count}", loss, "Delete", danger=True))
    questions += [
        ConfirmByName(f"Delete {each.name} from {target.name}", subscription_loss(each), each.name)
        for target, each in chosen
        if not is_temporary(each.name)
    ]
    for question in questions:
        if not await app.push_screen_wait(question):
            return
    await remove_subscriptions(catalogue, chosen, on_removal)
    app.notify(f"Deleted {plural(len(chosen), 'subscription') if chosen[1:] else subscriptions[0].name}.")
