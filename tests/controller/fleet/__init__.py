"""A hub and its managed clusters as real API servers, and what a user does with them.

A module takes the fixture `fleet`, and says in `fleet_options` which parts it pays for. The options
are those of `Fleet`. The servers last for the module, and are tidied after each test.

    @pytest.fixture(scope="module")
    def fleet_options():
        return {"clusters": ["east", "west"]}  # The default. With [], there is only the hub.

    def test_an_app_reaches_a_cluster(fleet, git):
        hub, east = fleet.hub, fleet["east"]
        app = hub.admin()                       # Or hub.tenant().
        app.subscribe(git.repository({"a.yaml": cm("a")}), placement=app.decide(["east"]))
        app.placed_on("east")                   # Returns the works by cluster.
        app.on(east).expect("Applied")          # A harness.App for the copy.
        assert app.on(east).data == {"a": "1"}
        with east.offline():                    # Or only east.cut_off(), east.work_agent.paused().
            ...
        with hub.controller.killed("--no-cluster-sets"):
            ...

A simulated cluster is only a ManagedCluster and a namespace. The test answers in its place:

    hub.join("a", "b", labels={"tier": "canary"})
    app.subscribe(repository, placement=app.decide({"canary": ["a"], "": ["b"]}))
    app.answer("a")                             # Ready on the copy that its work now holds.
    app.answer("b", error="it broke")
    hub.writes()                                # The controller's writes since the last call.

With `{"controller": False}` a test writes the works itself, as OCM's hub would: see `HubApp.send`.
With `{"agents": False}` it starts them when it likes, by `fleet["east"].start_agent(*flags)`.

OCM's own CRDs are used where they lie beside the checkout. SMALL_OCM_CRDS=1 forces ours.
"""

from tests.controller.fleet.clusters import Fleet, ManagedCluster
from tests.controller.fleet.hub import Hub, HubApp, named
from tests.controller.fleet.work_agent import WorkAgent

__all__ = ["Fleet", "Hub", "HubApp", "ManagedCluster", "WorkAgent", "named"]
