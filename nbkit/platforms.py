"""Which notebook service or cluster this is, by the markers that each one leaves."""

from __future__ import annotations

from nbkit.display.message import command, message
from nbkit.host import Host

MODELARTS = ("/home/ma-user", "/modelarts")
SAGEMAKER = ("/opt/ml/metadata/resource-metadata.json", "/home/studio-lab-user")

_GPU_RUNTIMES = {
    "colab": "For a GPU, choose one under Runtime > Change runtime type.",
    "kaggle": "For a GPU, choose one under Settings > Accelerator.",
    "modelarts": "For an accelerator, stop the notebook and change its flavor to one that has it.",
    "sagemaker": "For a GPU, restart the notebook on an instance type that has one.",
    "binder": "Binder has no GPUs; Colab and Kaggle do.",
    "slurm-login": message(
        "This is a login node: {} writes a job that runs on an accelerator.", command("slurm")
    ),
    "slurm-job": "This job was given no accelerator: ask Slurm for one, as with `--gres=gpu:1`.",
}
_ELSEWHERE = (
    "For a GPU, choose a GPU runtime on Colab or Kaggle. A container needs the GPU and its driver "
    "mounted, as by `docker run --gpus all`."
)


def runtime(host: Host) -> str:
    # Kaggle's image is built on Colab's and keeps its markers, so it is tested first.
    markers = {
        "kaggle": "KAGGLE_KERNEL_RUN_TYPE" in host.env,
        "colab": "COLAB_RELEASE_TAG" in host.env
        or host.env.get("VERTEX_PRODUCT") == "COLAB_ENTERPRISE",
        "modelarts": "MA_VJ_NAME" in host.env or any(map(host.exists, MODELARTS)),
        "sagemaker": any(map(host.exists, SAGEMAKER)),
        "binder": "BINDER_LAUNCH_HOST" in host.env or "BINDER_REPO_URL" in host.env,
        "slurm-job": "SLURM_JOB_ID" in host.env,
        "slurm-login": host.which("sbatch") is not None,
    }
    return next((name for name, found in markers.items() if found), "local")


def how_to_get_a_gpu(runtime: str) -> str:
    return _GPU_RUNTIMES.get(runtime, _ELSEWHERE)
