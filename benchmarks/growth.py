"""How this service's time and memory grow with ten times the size."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from benchmarks import apps, ours, report
from benchmarks.contender import Wanted, WrongAnswer, once_each, timed
from benchmarks.lab import Lab
from benchmarks.report import Options, Table
from tests.servers.git import GitServer
from tests.servers.minio import Minio
from tests.support.objects import cm

_FACTOR = 10
_LINEAR = 1.2 * _FACTOR  # With a fifth for noise.
_LEVEL = 1.5


@dataclass(frozen=True)
class Figure:
    label: str
    unit: str
    target: float | None = None
    """The highest ratio that meets it."""


Figures = dict[Figure, float]
Workload = Callable[[Lab, float], Figures]

_COLD = Figure("cold", "ms", _LINEAR)
_MEMORY = Figure("peak memory above idle", "MiB", _LINEAR)


def _apps(lab: Lab, scale: float) -> Figures:
    """On Git's own server, which tells the size of the packs that it sends."""
    fleet, changed = apps.fleet(round(100 * scale)), apps.first_of("helm")
    with GitServer() as git, ours.started(lab.new_folder()) as server:
        apps.write_history(repository := git.repository(), fleet)
        wanted = {app: Wanted(app.name, repository.url, app) for app in fleet}
        idle = server.usage.resident_mib()
        cold, replies = once_each([server.prepare(it) for it in wanted.values()])
        _expect(sum(len(server.objects(it)) for it in replies), sum(it.objects for it in fleet))
        packs, renders = len(git.packs), server.renders()
        repository.commit(changed.files(apps.COMMITS))
        one, reply = timed(server.prepare(wanted[changed], fresh=True))
        _expect(reply.count(f":{apps.image_tag(apps.COMMITS)}".encode()), 1)
        rest, _ = once_each([server.prepare(it, fresh=True) for it in wanted.values()])
        return {
            _COLD: cold * 1000,
            _MEMORY: server.usage.peak_mib() - idle,
            Figure("one-file commit, bytes fetched", "B", _LEVEL): sum(git.packs[packs:]),
            Figure("one-file commit, renders", "", 1): server.renders() - renders,
            Figure("one-file commit, the changed app", "ms"): one * 1000,
            Figure("one-file commit, then every app", "ms", _LINEAR): rest * 1000,
        }


def _bucket(lab: Lab, scale: float) -> Figures:
    count = round(1000 * scale)
    with Minio(lab.new_folder()) as minio, ours.started(lab.new_folder()) as server:
        minio.s3.create_bucket(Bucket="apps")
        files = ({f"{n % 100}/{n}.yaml": cm(f"item-{n}")} for n in range(count))
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda file: minio.put("apps", file), files))
        call, idle = server.prepare_body(minio.request("apps"), True), server.usage.resident_mib()
        cold, reply = timed(call)
        _expect(len(server.objects(reply)), count)
        minio.put("apps", {"0/0.yaml": cm("item-0", "replaced")})
        again, reply = timed(call)
        _expect(reply.count(b"replaced"), 1)
        return {
            _COLD: cold * 1000,
            _MEMORY: server.usage.peak_mib() - idle,
            Figure("one object replaced", "ms", _LINEAR): again * 1000,
        }


def _index(lab: Lab, scale: float) -> Figures:
    wanted = lab.index(15 * scale)
    with ours.started(lab.new_folder()) as server:
        idle = server.usage.resident_mib()
        cold, reply = timed(server.prepare(wanted))
        _expect(len(server.objects(reply)), apps.first_of("helm").objects)
        return {_COLD: cold * 1000, _MEMORY: server.usage.peak_mib() - idle}


def _expect(found: int, right: int) -> None:
    if found != right:
        raise WrongAnswer(f"counted {found} in the answers, and not {right}")


_WORKLOADS: dict[str, tuple[Workload, int, str]] = {
    "apps": (_apps, 100, "apps"),
    "bucket": (_bucket, 1000, "bucket objects"),
    "index": (_index, 15, "MB of index"),
}


def _rows(lab: Lab, name: str, scale: float) -> Iterator[list[str]]:
    workload, size, noun = _WORKLOADS[name]
    small, large = (workload(lab, scale * it) for it in (1, _FACTOR))
    for figure, low in small.items():
        high = large[figure]
        yield [
            f"{report.amount(size * scale)} {noun}: {figure.label}",
            report.amount(low, figure.unit),
            report.amount(high, figure.unit),
            f"{high / low:.1f}" if low else "",
            f"≤ {figure.target:g}" if figure.target else "",
            report.verdict(high <= low * figure.target) if figure.target else "",
        ]


def _table(name: str, lab: Lab, options: Options) -> Table:
    header = ["Growth, one run", "1x", f"{_FACTOR}x", "Ratio", "Target", "Result"]
    return Table(header, list(_rows(lab, name, options.scale)))


GROUPS = {f"growth-{name}": partial(_table, name) for name in _WORKLOADS}
