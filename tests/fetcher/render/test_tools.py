import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest
import requests

from fetcher.render.sandbox.landlock import Landlock
from tests.fetcher.render.reference import inline, kustomization, overriding
from tests.servers.charts import package
from tests.support import programs
from tests.support.objects import chart, cm, under
from tests.support.web import WebServer

ENDLESS = chart(
    template="{{ $l := until 9999 }}" + "{{ range $l }}" * 4 + "{{ end }}" * 4 + cm("web")
)
GREEDY = chart(template='{{ $s := "x" }}{{ range until 31 }}{{ $s = print $s $s }}{{ end }}')

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="a feature of Linux")
with_landlock = pytest.mark.skipif(not Landlock().blocks_tcp, reason="needs Landlock 4")


def in_kustomization(files):
    return kustomization(helmCharts=[{"name": "web"}]) | under("charts/web", files)


def leftovers(service):
    return list((service.folder / "tmp").glob("channel-fetcher-render-*"))


def helm_of(service):
    """Waits for the helm process of an endless render, which runs until it is killed."""

    def rendering():
        with suppress(psutil.Error):
            children = psutil.Process(service.process.pid).children(recursive=True)
            return next((child for child in children if "template" in child.cmdline()), None)

    helm = programs.eventually(rendering)
    programs.eventually(lambda: helm.cpu_times().user > 0.15)  # Past its start-up.
    return helm


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_an_endless_template_is_stopped_and_leaves_nothing(start_service, git):
    service = start_service(render_seconds=0.5)
    for name, files in {"chart": ENDLESS, "within": in_kustomization(ENDLESS)}.items():
        request = git.repository(files, name).request()
        assert "FETCHER_RENDER_SECONDS" in service.refusal(request, "Timeout")
    assert psutil.Process(service.process.pid).children() == []
    assert leftovers(service) == []


@on_linux
@pytest.mark.slow
def test_memory_and_output_are_limited(start_service, git):
    service = start_service(
        render_memory_bytes=300 << 20, max_result_bytes=1 << 20, max_unpacked_bytes=1 << 20
    )
    for name, files, setting in [
        ("greedy", GREEDY, "RENDER_MEMORY"),
        ("within", in_kustomization(GREEDY), "RENDER_MEMORY"),
        ("wordy", chart(template=cm("web", '{{ repeat 1100000 "x" }}')), "MAX_RESULT"),
        ("bomb", chart() | {"charts/a.tgz": package({"a": bytes(2 << 20)})}, "MAX_UNPACKED"),
    ]:
        detail = service.refusal(git.repository(files, name).request(), "LimitExceeded")
        assert f"FETCHER_{setting}_BYTES" in detail
    assert service.resolve(git.repository(chart()).request()).data == {"web": "default"}
    assert leftovers(service) == []


@pytest.mark.parametrize("files", [ENDLESS, in_kustomization(ENDLESS)], ids=["chart", "within"])
def test_a_tool_killed_from_outside_is_not_the_contents_fault(service, git, files):
    request = git.repository(files).request()
    with ThreadPoolExecutor() as pool:
        # Twice, because a failure blamed on the content would be cached and start no second helm.
        for how in (signal.SIGKILL, signal.SIGQUIT):
            answer = pool.submit(service.refusal, request, "Overloaded")
            helm_of(service).send_signal(how)
            assert "stopped from outside" in answer.result()


@on_linux
@pytest.mark.slow
def test_a_killed_service_leaves_no_process_and_the_next_no_file(start_service, git):
    service, marker = start_service(), "lemon-on-no-command-line"
    request = git.repository(ENDLESS).request(**overriding(inline({"v": marker})))
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(service.post, request)
        helm = helm_of(service)
        try:
            assert marker not in json.dumps([helm.cmdline(), helm.environ()])
            assert not any(name.startswith("FETCHER") for name in helm.environ())
            service.process.kill()
            programs.eventually(lambda: is_gone(helm))
        finally:
            with suppress(psutil.NoSuchProcess):
                helm.kill()
        assert isinstance(answer.exception(), requests.ConnectionError)
    (archive,) = (service.folder / "tmp").glob("*/chart.tgz")
    assert marker.encode() not in archive.read_bytes()
    service.restart()
    programs.eventually(lambda: not archive.parent.exists())


def test_without_the_tools_the_rest_works_until_they_come(start_service, git, tmp_path):
    service = start_service(env={"PATH": str(tmp_path / "none")}, tools_dir=tmp_path)
    assert service.resolve(git.repository({"a.yaml": cm("a")}, "plain").request()).data
    needing = {
        "helm": git.repository(chart(), "chart").request(),
        "kustomize": git.repository(in_kustomization(chart())).request(),
    }
    for tool, request in needing.items():
        detail = service.refusal(request, "RenderFailed")
        assert detail.startswith(tool)
        assert "channel-fetcher tools install" in detail
    (tmp_path / "bin").symlink_to(programs.pinned())
    assert [service.resolve(r).data for r in needing.values()] == [{"web": "default"}] * 2

    # A temporary folder that takes no files is the machine's fault.
    (service.folder / "tmp").rename(service.folder / "moved")
    detail = service.refusal(needing["helm"] | {"isUpgrade": True}, "Overloaded")
    assert "temporary folder" in detail


@with_landlock
def test_a_tool_sees_only_its_own_files(start_service, git, tmp_path):
    """The stand-in for kustomize reports which of two files it can read, and tries to write."""
    tool, private = tmp_path / "kustomize", tmp_path / "private"
    private.write_text("text\n")
    tool.write_text(f"""#!/bin/sh
[ "$1" = version ] && echo v0 && exit
for file in _source/kustomization.yaml {private}; do
  if read -r line < $file; then seen="$seen+"; else seen="$seen-"; fi
done
true > {tmp_path}/written
echo "{cm("seen", "$seen")}"
""")
    tool.chmod(0o755)
    request = git.repository(kustomization(resources=[])).request()
    assert start_service(kustomize=tool).resolve(request).data == {"seen": "+-"}
    assert not (tmp_path / "written").exists()


@with_landlock
def test_kustomize_cannot_connect_where_a_patched_config_points(service, git, start):
    web = start(WebServer)
    config = "{apiVersion: builtin, kind: PatchTransformer, metadata: {name: a}}"
    patch = json.dumps([{"op": "add", "path": "/path", "value": f"{web.url}/patch.yaml"}])
    plugins = kustomization(
        resources=["a.yaml"], patches=[{"patch": patch, "target": {"name": "a"}}]
    )
    files = kustomization(transformers=["p"]) | under("p", plugins | {"a.yaml": config})
    assert "permission denied" in service.refusal(git.repository(files).request(), "RenderFailed")
    assert web.calls == []


@pytest.mark.parametrize("name", ["helm", "kustomize"])
def test_a_replaced_tool_gives_its_own_output_at_once(start_service, git, tmp_path, name):
    """Both builds print the same version."""

    def install(word):
        output = f"---\n# Source: web/templates/main.yaml\n{cm('web', word)}"
        script = f'#!/bin/sh\ncase $1 in version) echo v5;; *) echo "{output}";; esac\n'
        (new := tmp_path / "new").write_text(script)
        new.chmod(0o755)
        new.replace(tmp_path / name)

    install("old")
    service = start_service(**{name: tmp_path / name})
    files = chart() if name == "helm" else kustomization(resources=[])
    request = git.repository(files).request(maxAgeSeconds=600)
    assert service.resolve(request).data == {"web": "old"}
    install("new")
    assert service.resolve(request).data == {"web": "new"}
    assert service.resolve(request).headers["Cache-Status"] == "channel-fetcher; hit"
