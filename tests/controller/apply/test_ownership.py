"""Who owns an existing object, and what a Subscription takes when it applies to one."""

import pytest

from controller.apply.ownership import Claim
from controller.errors import NotOurs
from tests.controller.apply.builders import owner, resource
from tests.controller.harness import HOSTING, manifest
from tests.support.objects import OCM

OPTION = f"{OCM}/reconcile-option"
OUR_MANAGER = "channel-fetcher:team/app"
RELEASE = {"name": "web", "namespace": "team"}
HELM = {"meta.helm.sh/release-name": "web", "meta.helm.sh/release-namespace": "team"}
HELM_HOOK = {"helm.sh/hook": "pre-install"}


def live(annotations=None, managers=None):
    """`managers` maps each field manager to the annotations that it set."""
    item = manifest("ConfigMap", "a", "team", annotations)
    item["metadata"]["managedFields"] = [
        {
            "manager": name,
            "fieldsV1": {"f:metadata": {"f:annotations": {f"f:{a}": {} for a in own}}},
        }
        for name, own in (managers or {}).items()
    ]
    return item


def wanted(annotations=None, **fields):
    return resource(manifest("ConfigMap", "a", "team", annotations), **fields)


@pytest.mark.parametrize(
    ("name", "host", "others", "hosts"),
    [
        ("app", "team/app", [], True),
        ("app", "team/app", ["team/app-local"], True),
        ("app", None, [], False),
        ("app", "team/other", [], False),
        ("app", "elsewhere/app", [], False),
        ("app", "team/app-local", [], True),
        ("app", "team/app-local", ["team/app-local"], False),
        ("app", "team/app-local-local", [], False),
        ("app-local", "team/app", [], True),
        ("app-local", "team/app", ["team/app"], False),
    ],
)
def test_a_subscription_hosts_what_names_it_or_its_absent_twin(name, host, others, hosts):
    found, ours = live(host and {HOSTING: host}), owner(name, others=others)
    assert (ours.hosts(found), ours.owns(found, wanted())) == (hosts, hosts)


@pytest.mark.parametrize(
    ("annotations", "fields", "owns"),
    [
        (HELM, {"release": RELEASE}, True),
        (HELM, {}, False),
        (HELM, {"release": RELEASE | {"name": "db"}}, False),
        (HELM, {"release": RELEASE | {"namespace": "elsewhere"}}, False),
        ({}, {"release": RELEASE}, False),
        (HELM | {HOSTING: "team/other"}, {"release": RELEASE}, False),
        (HELM | {HOSTING: "team/deleted"}, {"release": RELEASE}, True),
        (HELM_HOOK, {"release": RELEASE, "events": ["pre-install"]}, True),
        (HELM_HOOK, {"release": RELEASE}, False),
        (HELM_HOOK, {"events": ["prehook"]}, False),
        ({}, {"release": RELEASE, "events": ["pre-install"]}, False),
        (HELM_HOOK | {HOSTING: "team/other"}, {"release": RELEASE, "events": ["test"]}, False),
    ],
)
def test_what_helm_installed_is_owned_but_not_yet_hosted(annotations, fields, owns):
    found, ours = live(annotations), owner(others=["team/other"])
    assert (ours.owns(found, wanted(**fields)), ours.hosts(found)) == (owns, False)


@pytest.mark.parametrize(
    ("on_object", "on_subscription", "claim"),
    [
        (None, None, Claim(False)),
        ("merge", None, Claim(False)),
        ("unheard-of", None, Claim(False)),
        ("mergeAndOwn", None, Claim(True)),
        (None, " MERGEANDOWN ", Claim(True)),
        ("replace", None, Claim(True, {"kubectl", "operator"})),
        (None, "Replace", Claim(True, {"kubectl", "operator"})),
        ("merge", "replace", Claim(False)),
    ],
)
def test_the_reconcile_option_decides_an_admins_claim(on_object, on_subscription, claim):
    control_plane = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"]
    found = live(managers=dict.fromkeys(["kubectl", "operator", OUR_MANAGER, *control_plane], ()))
    found["metadata"]["managedFields"].append({"manager": "kubelet", "subresource": "status"})
    admin = owner(admin=True, annotations=on_subscription and {OPTION: on_subscription})
    assert admin.claim(found, wanted(on_object and {OPTION: on_object})) == claim


@pytest.mark.parametrize("option", ["merge", "mergeAndOwn", "replace"])
@pytest.mark.parametrize(
    ("annotations", "whose"),
    [
        ({}, "is not this Subscription's"),
        ({HOSTING: "team/other"}, "belongs to Subscription team/other"),
    ],
)
def test_no_option_lets_a_tenant_claim_a_foreign_object(option, annotations, whose):
    with pytest.raises(NotOurs) as raised:
        owner().claim(live(annotations), wanted({OPTION: option}))
    assert raised.value.message == (
        f"ConfigMap team/a exists and {whose}. Delete it, or hand it over with the annotation "
        f"{HOSTING}=team/app"
    )


@pytest.mark.parametrize(
    ("annotations", "managers", "asked", "replaced"),
    [
        ({HOSTING: "team/app"}, {OUR_MANAGER: [HOSTING]}, wanted(), set()),
        ({HOSTING: "team/app-local"}, {"ocm-agent": [HOSTING]}, wanted(), {"ocm-agent"}),
        (HELM, {"helm": HELM}, wanted(release=RELEASE), {"helm"}),
        (HELM | {HOSTING: "team/app"}, {"helm": HELM}, wanted(), set()),
        ({HOSTING: "team/app"}, {OUR_MANAGER: [HOSTING]}, wanted({OPTION: "replace"}), {"hpa"}),
    ],
    ids=["our own", "earlier agent", "Helm takeover", "another release", "replace"],
)
def test_whose_fields_are_taken_in_an_owned_object(annotations, managers, asked, replaced):
    found = live(annotations, managers | {"hpa": ["unrelated"]})
    assert owner().claim(found, asked) == Claim(True, replaced)


@pytest.mark.parametrize(
    ("name", "manager"),
    [
        ("app", OUR_MANAGER),
        ("a" * 107, "channel-fetcher:team/" + "a" * 107),
        ("a" * 108, "channel-fetcher:team/" + "a" * 74 + ":129ea69b57ce6a9c007a501700f9efb6"),
    ],
    ids=["short", "longest", "hashed"],
)
def test_the_field_manager_keeps_its_released_name(name, manager):
    assert owner(name).field_manager == manager
