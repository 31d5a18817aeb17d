"""Says which of the objects that one Subscription names are the hub's, and reads those."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from controller.agent.managed.mirror import Mirror
from controller.apply.ownership import Owner
from controller.errors import ChannelNotAllowed, SecretNotAllowed
from controller.kube.kinds import CHANNEL, is_name
from controller.kube.works import Terms
from controller.objects import Key, key_of
from controller.runtime.references import ChannelRules, named_by_channel
from controller.runtime.request import Reference
from fetcher.models import Manifest


@dataclass(frozen=True)
class HubAccess:
    """Implements `Remote` for a copy, or for a Subscription that an admin copy has delivered."""

    mirror: Mirror
    rules: ChannelRules
    reader: str
    terms: Terms | None
    has_values: bool
    is_delivered: Callable[[Key], bool] = lambda channel: False
    """Whether a Channel was delivered along with the Subscription, and so is the cluster's."""
    used: set[Reference] = field(default_factory=set, compare=False)

    def has_channel(self, key: Key) -> bool:
        return not self.is_delivered(key)

    def named_by(self, channel: Manifest) -> Iterator[Reference]:
        """The Channel's Secret and ConfigMap. Our hub says which Channels may reach further."""
        if self.terms is None:
            yield from named_by_channel(channel, self.rules)
            return
        namespace, name = key_of(channel)
        is_trusted = f"{namespace}/{name}" in self.terms.admin_channels
        trusted = frozenset([namespace] if is_trusted else [])
        rules = ChannelRules(
            admin_namespaces=trusted, cross_namespace_channels=True, guards_config_maps=True
        )
        try:
            yield from named_by_channel(channel, rules)
        except (ChannelNotAllowed, SecretNotAllowed) as error:
            raise type(error)(f"on the hub, {error.message}") from None

    async def read(self, references: list[Reference]) -> list[Manifest]:
        wanted = [(kind, key) for kind, key in dict.fromkeys(references) if all(map(is_name, key))]
        self.used.update(wanted)
        found = [await self.mirror.find(reference, self.reader) for reference in wanted]
        return [manifest for manifest in found if manifest]

    def known_channel(self, key: Key) -> Manifest | None:
        return self.mirror.known((CHANNEL, key))

    def release_unused(self) -> None:
        """Stop following what the Subscription named before, and this request did not."""
        self.mirror.keep_only(self.reader, self.used)


@dataclass(frozen=True)
class HubOwner(Owner):
    """A Subscription with its rights, among which is reading from the hub."""

    access: HubAccess = field(kw_only=True)


def access_of(owner: Owner) -> HubAccess | None:
    return owner.access if isinstance(owner, HubOwner) else None
