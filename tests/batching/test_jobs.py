import pytest
from hypothesis import given
from hypothesis import strategies as st

from convert.batching.jobs import expand, shard_of
from convert.batching.sizing import default_jobs, usable_bytes, usable_cores
from tests.models import assert_refused

GB = 10**9


def folders(*arguments):
    return [str(job.folder) for job in expand(*arguments)]


def test_each_source_comes_once_in_each_precision_and_batch_size():
    assert folders(["resnet50", "resnet50"], ["fp32", "fp16"], [1, 8, 8], {"weights": "random"}) == [
        "artifacts/resnet50-fp32-random",
        "artifacts/resnet50-fp16-random",
        "artifacts/resnet50-fp32-b8-random",
        "artifacts/resnet50-fp16-b8-random",
    ]


def test_a_recipes_own_folder_holds_one_bundle_and_the_command_line_wins(workdir):
    (workdir / "mine").mkdir()
    (workdir / "mine/net.toml").write_text('source = "resnet18"\noutput = "built"\nfp16 = true')
    assert folders(["mine"], [], [], {}) == ["mine/built"]
    assert folders(["mine"], [], [], {"output": "out"}) == ["out/net-fp16"]
    assert folders(["mine"], [], [1, 2], {}) == ["artifacts/net-fp16", "artifacts/net-fp16-b2"]


@given(st.permutations([f"m{number}.onnx" for number in range(7)]), st.integers(1, 20))
def test_shards_are_even_cover_each_job_once_and_ignore_the_order(sources, count):
    def shards(sources):
        jobs = expand(sources, ["fp32", "fp16"], [], {})
        return [sorted(job.name for job in shard_of(jobs, f"{at + 1}/{count}")) for at in range(count)]

    parts = shards(sources)
    assert parts == shards(sorted(sources))
    assert len({name for part in parts for name in part}) == sum(map(len, parts)) == 14
    assert max(map(len, parts)) - min(map(len, parts)) <= 1


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        *((["--shard", shard], "--shard") for shard in ("0/2", "3/2", "1", "1/0", "a/b", "")),
        *((["--batch", size], "batch") for size in ("0", "1,x", "-1", "", "1.5", "²")),
        (["--precision", "int4"], "precision"),
        (["--precision", "fp32,fp16", "--fp16"], "contradict"),
        (["--jobs", "0"], "--jobs"),
        (["--job-timeout", "nan"], "--job-timeout"),
        (["--target", "rocm-9"], "target"),
        (["other/m.onnx"], "would both be written"),
        (["--batch", ",".join(map(str, range(1, 10_002)))], "at most 10,000"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_usage_stops_the_batch_before_any_job(command, arguments, phrase):
    assert_refused(command("batch", "m.onnx", *arguments), 2, phrase)


def tree(root, files):
    for name, text in {
        "proc/meminfo": f"MemTotal: 1 kB\nMemAvailable: {64 * GB // 1024} kB",
        **files,
    }.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.mark.parametrize(
    "files",
    [
        {"sys/fs/cgroup/cpu.max": "50000 100000", "sys/fs/cgroup/memory.max": str(3 * GB)},
        {
            "proc/self/cgroup": "0::/ci/job",
            "sys/fs/cgroup/ci/job/cpu.max": "100000 100000",
            "sys/fs/cgroup/ci/job/memory.max": "max",
            "sys/fs/cgroup/ci/memory.max": str(3 * GB),
        },
        {
            "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "100000",
            "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": str(3 * GB),
        },
    ],
)
def test_a_containers_limits_count(tmp_path, files):
    root = tree(tmp_path, files)
    assert (usable_cores(root), usable_bytes(root), default_jobs(root)) == (1, 3 * GB, 1)


@pytest.mark.parametrize(("cores", "jobs"), [(4, 4), (64, 16)])
def test_without_limits_the_scarcer_of_cores_and_memory_decides(tmp_path, monkeypatch, cores, jobs):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(cores), raising=False)
    assert default_jobs(tree(tmp_path, {"sys/fs/cgroup/cpu.max": "max 100000"})) == jobs
