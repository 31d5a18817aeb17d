"""Warns when a preview names a Helm release differently than a cluster will."""

from api.cli.revisions import Request, subscription_of
from fetcher.models import Notice, Result
from fetcher.plan.packages import release_name


def warnings(request: Request, result: Result) -> list[Notice]:
    """A release with no alias is named after the Subscription's UID, which a file lacks."""
    subscription = subscription_of(request)
    if subscription.metadata.uid:
        return []
    aliases = filter(None, (entry.package_alias for entry in subscription.spec.package_overrides))
    fixed = {release_name("", alias, "") for alias in aliases}
    names = {item.release.name for item in (*result.resources, *result.hooks) if item.release}
    return [
        Notice(
            code="ReleaseNameDiffers",
            message=f"the release is named {name} here, but in a cluster its name also has a part "
            "of the Subscription's UID, as may its objects' names; packageAlias sets a fixed name",
        )
        for name in sorted(names - fixed)
    ]
