import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
import tiny
from outcomes import everything, leftovers, results, trained

from gipl.cli import main
from gipl.config.compose import compose
from gipl.config.paths import HOME
from gipl.execution.generation import prepare_generators

GIPL = [sys.executable, "-m", "gipl"]
WITH_A_GPU = ["hydra/launcher=slurm", "hydra.launcher.cpus_per_task=1"]  # the test cluster's GPUs are not real
SLURM = [*WITH_A_GPU, "hydra.launcher.gpus_per_node=0"]
ONE_THREAD = {"OMP_NUM_THREADS": "1"}


class Cluster:
    def __init__(self, folder):
        self.inside = folder / "in"

    def start(self, *command):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen([self.inside, *command], env=os.environ | ONE_THREAD, start_new_session=True, **pipes)

    def run(self, *command, code=0):
        with self.start(*command) as process:
            said = process.communicate(timeout=300)[0]
        assert process.returncode == code, said
        return said


@pytest.fixture
def cluster(shared, need, request):
    need(shutil.which("slurmctld") and os.geteuid() == 0, "root, and the SLURM packages that .ci/run installs")
    scripts = shared.parent / "slurm"
    with tempfile.TemporaryDirectory() as folder:  # a short path, for its sockets
        try:
            subprocess.run(
                ["bash", scripts / "up.sh", folder],
                check=True,
                env=os.environ | {"CPUS": str(getattr(request, "param", 2))},
            )
            yield Cluster(Path(folder))
        finally:
            subprocess.run(["bash", scripts / "down.sh", folder], check=True)


def wait_for(condition):
    deadline = time.monotonic() + 240
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def at_work(seed, phase="Training round"):
    """The id of this seed's job, once it is in this phase."""
    for path in Path().glob(f"*/*seed{seed}_*/status.json"):
        if (status := tiny.read(path)).get("progress", "").startswith(phase):
            return status["job"]["id"]
    return None


def test_a_timed_out_and_a_preempted_job_resume_in_their_rounds(cluster, tiny_run):
    sweep, output = (
        ["train", "-m", *tiny_run("seed=0,1", "train.steps=100", "branch.rounds=8", "train.workers=1")],
        "my $(study) é",
    )
    with cluster.start(*GIPL, *sweep, *SLURM, f"output_dir={output}") as terminal:
        wait_for(lambda: len(list(Path(output).glob("*/run.log"))) == 2)
        assert "2 runs: 2 running" in cluster.run(*GIPL, "status", output)
        timed_out, preempted = wait_for(lambda: all(jobs := [at_work(0), at_work(1)]) and jobs)
        os.killpg(terminal.pid, signal.SIGHUP)  # the user closes it
    cluster.run("scancel", "--signal=USR2", timed_out)
    wait_for(lambda: cluster.run("squeue", "-h", "-j", timed_out, "-o", "%T").strip() != "RUNNING")
    cluster.run("sbatch", "--partition=urgent", "--cpus-per-task=2", "--output=/dev/null", "--wrap=true")
    wait_for(lambda: cluster.run("squeue", "-h", "-j", preempted, "-o", "%T").strip() != "RUNNING")
    assert "2 runs: 2 queued" in cluster.run(*GIPL, "status", output)

    cluster.run(*GIPL, *sweep, "output_dir=undisturbed")
    assert "Submitted" not in cluster.run(*GIPL, *sweep, *SLURM, f"output_dir={output}")
    assert everything(output) == everything("undisturbed")
    for result in results(output):
        warmup, rounds = result["stages"]
        assert warmup["reused"]
        assert 0 < rounds["resumed_at"] < rounds["steps"]
    logs = sorted(path.read_text() for path in Path(output).glob("*/run.log"))
    assert sorted((log.count("by SIGUSR2"), log.count("by SIGTERM")) for log in logs) == [(0, 1), (1, 0)]
    assert leftovers(output) == []


@pytest.mark.parametrize("cluster", [3], indirect=True, ids=["with a core for salloc"])
@pytest.mark.parametrize("ranks", ["0,4,8", pytest.param("0,1,2,3,4,8", marks=pytest.mark.slow)])
def test_a_sweep_from_inside_salloc_keeps_to_a_strict_site_and_no_job_waits(cluster, tiny_run, ranks):
    with cluster.inside.with_name("slurm.conf").open("a") as conf:
        conf.write("MaxArraySize=3\n")
    cluster.run("scontrol", "reconfigure")
    count, is_long = 2 * len(ranks.split(",")), len(ranks) > 5
    steps = ["train.steps=300", "train.workers=2"] if is_long else []
    sweep = tiny_run("branch=finetune", "shots=1,5", f"lora.rank={ranks}", *steps)
    site = ["mem_per_cpu=2G", f"max_queued={count}", "partition=debug", "timeout_min=7", "account=lab"]
    flags = [f"+hydra.launcher.additional_parameters.{flag}" for flag in ("exclusive=false", "no_kill=true")]
    command = [*GIPL, "train", "-m", *sweep, *SLURM, *(f"hydra.launcher.{setting}" for setting in site), *flags]
    with cluster.start("salloc", "--mem=1G", "srun", *command) as terminal:
        if is_long:
            cluster.run("scancel", "--signal=USR2", wait_for(lambda: at_work("*", "Training LoRA")))
        said = terminal.communicate(timeout=600)[0]
    assert terminal.returncode == 0, said
    assert all(words in said for words in ("Submitted 2 runs as job 2.", "Submitted 3 runs", "no room yet for 1 run"))
    assert (len(results()), len(trained("outputs", "finetune"))) == (count, 2)
    assert sum(stage["resumed_at"] > 0 for result in results() for stage in result["stages"]) == is_long
    assert not any("Waiting" in path.read_text() for path in Path("outputs").glob("*/run.log"))
    job = cluster.run("scontrol", "show", "job", "2_0")
    wanted = ("Partition=debug", "Account=lab", "TimeLimit=00:07:00", "Throttle=2", "MinMemoryCPU=2G")
    assert [words for words in wanted if words not in job] == []
    script = Path("outputs/slurm/2_submission.sh").read_text()
    assert ("--exclusive" in script, "--no-kill\n" in script) == (False, True)


def test_a_job_that_asked_for_a_gpu_and_has_none_fails_at_once(cluster, tiny_run):
    said = cluster.run(*GIPL, "train", *tiny_run(), *WITH_A_GPU, code=1)
    assert "asked SLURM for a GPU, but cannot use one" in said
    assert list(Path("outputs").glob("*/run.log")) == []
    job = cluster.run("scontrol", "show", "job", "1")
    assert [words for words in ("gpu:1", "MinMemoryNode=16G", "Restarts=0") if words not in job] == []


@pytest.mark.parametrize(
    ("settings", "flags"),
    [
        ("", {"mem": "16G"}),
        ("mem_gb=null", {}),
        ("mem_gb=2", {"mem": "2048M"}),
        ("mem_per_gpu=40G", {"mem_per_gpu": "40G"}),
        ("mem_gb=null mem_per_cpu=3500", {"mem_per_cpu": "3500"}),
        ("additional_parameters.mem-per-cpu=4G", {"mem_per_cpu": "4G"}),
    ],
)
def test_a_job_asks_for_memory_in_one_way(settings, flags):
    assert (
        compose(["hydra/launcher=slurm", *(f"hydra.launcher.{one}" for one in settings.split())]).slurm.memory == flags
    )


def test_jobs_compose_scenes_once_and_end_as_a_local_sweep_does(cluster, tiny_run):
    sweep = ["train", "-m", *tiny_run("branch=generative,both", "generator.min_images=4")]
    cluster.run(*GIPL, *sweep, *SLURM)
    cluster.run(*GIPL, *sweep, "output_dir=local")
    assert everything("outputs") == everything("local")
    assert (len(results()), len(trained("outputs", "generative"))) == (2, 1)


def test_a_job_and_its_workers_find_the_users_own_classes(cluster, tiny_run):
    own = [
        "--config-dir",
        str(HOME / "examples"),
        *tiny_run("threshold=relative", "train.devices=2", "train.device=cpu"),
    ]
    cluster.run(*GIPL, "train", *own, *SLURM[1:], "hydra/launcher=submitit_slurm", "hydra.launcher.cpus_per_task=2")
    assert results()[0]["rounds"][0]["pseudo_boxes"] > 0


def test_a_job_trains_on_bought_images_without_the_service_or_its_key(cluster, tiny_run, plan, server, monkeypatch):
    bought = ["branch=generative", "generator=qwen", "generator.per_image=2", f"generator.url={server.address}/api/v1"]
    prepare_generators([plan(*bought)])
    store = {path.name: path.read_bytes() for path in Path("outputs/generated/qwen").glob("*.png")}
    assert len(store) == len(server.asked) == 8
    monkeypatch.delenv("DASHSCOPE_API_KEY")
    cluster.run(*GIPL, "train", *tiny_run(*bought), *SLURM)  # the cluster has a network of its own
    [made] = map(tiny.read, Path("outputs").glob("*/generated.json"))
    assert made["images"]
    assert sorted(image["file_name"] for image in (*made["images"], *made["rejected"])) == sorted(store)
    trained_on = Path("outputs/stages").glob("generative-*/images/*")
    assert sorted(path.read_bytes() for path in trained_on) == sorted(store.values())


def test_jobs_that_fail_or_vanish_are_all_listed_and_the_others_finish(cluster, tiny_run):
    sweep = ["train", "-m", *tiny_run("branch=finetune", "detector.lr=1e30,1e-4,2e-4"), *SLURM]
    with cluster.start(*GIPL, *sweep, "hydra.launcher.array_parallelism=2") as terminal:
        wait_for(lambda: len(list(Path("outputs").glob("*/status.json"))) == 3)
        cluster.run("scancel", "1_2")
        said = terminal.communicate(timeout=300)[0]
    assert terminal.returncode == 1
    assert all(words in said for words in ("2 of 3 runs did not", "not finite", "job 1_2 ended", "1_0_0_log.out"))
    assert len(results()) == 1
    assert "3 runs: 1 finished, 2 failed" in cluster.run(*GIPL, "status", "outputs")
    wait_for(lambda: cluster.run("squeue", "-h", "-t", "all", "-j", "1_0", "-o", "%T").strip() == "FAILED")


def test_a_single_run_is_submitted_and_a_later_sweep_waits_for_its_stage(cluster, tiny_run, data):
    assert "invalid partition" in cluster.run(
        *GIPL, "train", *tiny_run(), *SLURM, "hydra.launcher.partition=nowhere", code=1
    )
    held = [*SLURM, "hydra.launcher.wait=false", "+hydra.launcher.additional_parameters.hold=true"]
    first = cluster.run(*GIPL, "train", *tiny_run("branch=finetune"), *held).split("as job ")[1].split(".")[0]
    assert list(Path("outputs").glob("*/run.log")) == []
    assert f", after {first}." in cluster.run(*GIPL, "train", *tiny_run("branch=finetune", "lora.rank=2"), *held)

    tiny.edit(data / "annotations/test.json", lambda file: file["annotations"].pop())
    cluster.run("scontrol", "release", first)
    wait_for(lambda: "changed while it was queued" in cluster.run(*GIPL, "status", "outputs"))
    assert results() == []


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        (["hydra.launcher.partition=gpu"], "Add hydra/launcher=slurm"),
        (["hydra/launcher=submitit_slurm"], "no sbatch"),
        (["hydra/launcher=slurm", "hydra.launcher.tasks_per_node=2"], "set train.devices"),
        (["hydra/launcher=slurm", "hydra.launcher.gpus_per_node=2"], "Set train.devices=2"),
        (["hydra/launcher=slurm", "hydra.launcher.timeout_min=0"], "timeout_min=0 is not valid"),
        (["hydra/launcher=slurm", "hydra.launcher.account='a\ntouch x'"], "is not valid"),
        (["hydra/launcher=slurm", "+hydra.launcher.additional_parameters.nodes=2"], "sets --nodes itself"),
        (["hydra/launcher=slurm", "output_dir=100%j"], "Choose an output_dir without them"),
        (["hydra/launcher=slurm", "hydra.launcher.mem_gb=8", "hydra.launcher.mem_per_cpu=2G"], "takes one of"),
        (["hydra/launcher=slurm", "hydra.launcher.mem_per_cpu=4"], "with its unit"),
        (["hydra/launcher=slurm", "hydra.launcher.mem_per_gpu=4G", "train.device=cpu"], "asks for no GPU"),
        (["hydra/launcher=slurm"], "no sbatch"),
    ],
)
def test_a_sweep_that_cannot_be_submitted_gets_one_message(tiny_run, refusal, monkeypatch, overrides, said):
    monkeypatch.setenv("PATH", "")
    assert said in refusal("train", *tiny_run(*overrides))
    assert not list(Path().rglob("status.json"))


def test_a_dry_run_submits_nothing(tiny_run, capsys, monkeypatch):
    monkeypatch.setenv("PATH", "")
    main(["train", "-m", *tiny_run("seed=0,1"), *SLURM, "dry_run=true"])
    assert "2 runs: 0 finished" in capsys.readouterr().out
    assert not Path("outputs").exists()
