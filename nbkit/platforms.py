"""Which notebook service or cluster this is, by the markers that each one leaves."""

from __future__ import annotations

from nbkit.host import Host

MODELARTS = ("/home/ma-user", "/modelarts")
SAGEMAKER = ("/opt/ml/metadata/resource-metadata.json", "/home/studio-lab-user")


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
