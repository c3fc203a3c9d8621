"""Trees as other distributions and runtimes lay them out."""

import pytest

from agent.policy.options import Options, supported_features
from cgroups.knobs import Knob
from cgroups.layout import Hints, LayoutError, discover
from cgroups.model import UNLIMITED
from tests.unit.builders import BATCH_CPU, GIB, container, node, pod
from tests.unit.fake_cgroups import FakeCgroups
from tests.unit.host_node import HostNode

SLICE = "kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-poda_b.slice"
KIND = (
    "kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-besteffort.slice/"
    "kubelet-kubepods-besteffort-poda_b.slice"
)
HASH = "9aac" * 8


def job(scheme="containerd", **fields):
    status = {"name": "main", "containerID": f"{scheme}://abc", "state": {"running": {}}}
    return pod(
        "a-b",
        "BE",
        containers=[container(limits={BATCH_CPU: "500"})],
        status={"containerStatuses": [status]},
        **fields,
    )


@pytest.mark.parametrize(
    ("scheme", "directory", "limited", "untouched"),
    [
        pytest.param("containerd", "kubepods/besteffort/poda-b", ["abc"], ["def"], id="cgroupfs"),
        pytest.param("containerd", "kubepods/poda-b", ["abc"], [], id="guaranteed cgroupfs"),
        pytest.param("containerd", "kubelet/kubepods/burstable/poda-b", ["abc"], [], id="kind v1"),
        pytest.param("containerd", KIND, ["cri-containerd-abc.scope"], [], id="kind"),
        pytest.param(
            "containerd",
            SLICE,
            ["cri-containerd-abc.scope"],
            ["cri-containerd-def.scope"],
            id="k3s",
        ),
        pytest.param(
            "containerd",
            "kubepods.slice/kubepods-poda_b.slice",
            ["cri-containerd-abc.scope"],
            [],
            id="guaranteed systemd",
        ),
        pytest.param("docker", SLICE, ["docker-abc.scope"], [], id="docker"),
        pytest.param(
            "cri-o",
            SLICE,
            ["crio-abc.scope", "crio-abc.scope/container"],
            ["crio-conmon-abc.scope"],
            id="cri-o with crun",
        ),
        pytest.param(
            "cri-o",
            "kubepods/besteffort/poda-b",
            ["crio-abc"],
            ["crio-conmon-abc"],
            id="cri-o cgroupfs",
        ),
    ],
)
def test_containers_are_found_and_nothing_else_is_touched(
    kernel, scheme, directory, limited, untouched
):
    kernel.make(
        "system.slice/k3s.service", *(f"{directory}/{each}" for each in limited + untouched)
    )
    host = HostNode(kernel, [job(scheme)])
    assert host.tick() == []
    quotas = {
        each: host.value(f"{directory}/{each}", Knob.QUOTA) for each in ["", *limited, *untouched]
    }
    assert quotas == dict.fromkeys(["", *limited], 50000) | dict.fromkeys(untouched, UNLIMITED)


def test_co_mounted_controllers_on_a_hybrid_host(tmp_path):
    kernel = FakeCgroups(tmp_path / "cgroup", 1, co_mounted=True)
    kernel.make(f"{SLICE}/docker-abc.scope")
    FakeCgroups(tmp_path / "cgroup/unified", 2).make(SLICE)
    host = HostNode(kernel, [job("docker")])
    host.tick()
    kernel.set_use("kubepods.slice", cpu_s=1)
    assert host.tick() == []
    assert host.snapshot.usage.node["cpu"] == 1000
    assert kernel.path(SLICE, "cpu.cfs_quota_us").read_text().strip() == "50000"


def test_the_tree_with_pods_wins_over_a_stale_or_nested_one(kernel):
    nested = "system.slice/docker-ff.scope/kubepods/besteffort"
    kernel.make("kubepods/besteffort", SLICE, f"{nested}/pod1", f"{nested}/pod2")
    assert discover(str(kernel.base), Hints()).kubepods == "kubepods.slice"
    assert discover(str(kernel.base), Hints(driver="cgroupfs")).kubepods == "kubepods"


def test_a_given_root_is_the_only_place_searched(kernel):
    kernel.make(KIND, SLICE)
    assert discover(str(kernel.base), Hints("/kubelet")).kubepods.startswith("kubelet.slice/")
    with pytest.raises(LayoutError, match="other"):
        discover(str(kernel.base), Hints("other"))


@pytest.mark.parametrize(("container_id", "quota_us"), [("abc", 50000), ("fff", UNLIMITED)])
def test_a_static_pod_is_found_by_its_hash_if_its_containers_match(kernel, container_id, quota_us):
    directory = f"kubepods/besteffort/pod{HASH}"
    kernel.make(f"{directory}/{container_id}")
    annotations = {"kubernetes.io/config.mirror": HASH, "kubernetes.io/config.hash": HASH}
    host = HostNode(kernel, [job(annotations=annotations)])
    host.tick()
    assert host.value(directory, Knob.QUOTA) == quota_us


def test_pod_level_resources_bound_the_pod_and_leave_room_for_an_inherited_quota(kernel):
    directory = "kubepods/burstable/poda-b"
    kernel.make(f"{directory}/abc")
    host = HostNode(kernel, [job(resources={"limits": {"cpu": "2"}})])
    for each in (directory, f"{directory}/abc"):
        kernel.write_text(kernel.path(each, kernel.quota_file), "200000")
    assert host.tick() == []
    assert host.value(directory, Knob.QUOTA) == 200000
    assert host.value(f"{directory}/abc", Knob.QUOTA) == 50000


def test_the_runtime_can_resize_a_bursting_pod_down(kernel):
    kernel.make(f"{SLICE}/cri-containerd-abc.scope")
    leaves_first = (f"{SLICE}/cri-containerd-abc.scope", SLICE)

    def service(wanted, actual):
        status = {"name": "main", "resources": {"limits": {"cpu": actual}}}
        return pod(
            "a-b",
            annotations={"volcano.sh/enable-quota-burst": "true"},
            containers=[container(limits={"cpu": wanted})],
            status={"containerStatuses": [status]},
        )

    def resize(quota_us):
        for each in leaves_first:
            kernel.write_text(kernel.path(each, kernel.quota_file), str(quota_us))

    resize(200000)
    host = HostNode(kernel, [service("2", "2")])
    host.tick()
    with pytest.raises(OSError):
        resize(50000)
    host.pods = [service("500m", "2")]
    host.tick()
    resize(50000)
    host.pods = [service("500m", "500m")]
    host.tick()
    assert [host.value(each, Knob.BURST) for each in leaves_first] == [50000, 50000]


def test_excluded_features_touch_nothing_on_a_systemd_host(kernel):
    kernel.make(f"{SLICE}/cri-containerd-abc.scope")
    host = HostNode(kernel, [job()])
    host.view = node(annotations={"volcano.sh/network-bandwidth-rate": "1000"})
    kernel.set_use("kubepods.slice", charged_bytes=16 * GIB)
    kernel.set_use(SLICE, charged_bytes=GIB)

    def memory_files():
        return {path: path.read_text() for path in kernel.base.rglob("memory.*")}

    before = memory_files()
    host.options = Options(supported_features(["*", "-MemoryQoS", "-NetworkQoS"]))
    host.tick(2)
    assert host.value(SLICE, Knob.QUOTA) == 50000
    assert memory_files() == before and host.plan.shaping is None
    host.options = Options()
    host.tick()
    assert host.state.shortage.clamps and host.plan.shaping
