"""Which notebook service or cluster this is, by the markers that each one leaves."""

from __future__ import annotations

from nbkit.host import Host


def runtime(host: Host) -> str:
    # Kaggle's image is built on Colab's and keeps its markers, so it is tested first.
    markers = {
        "kaggle": "KAGGLE_KERNEL_RUN_TYPE" in host.env,
        "colab": "COLAB_RELEASE_TAG" in host.env,
        "modelarts": bool(host.glob("/home/ma-user") or host.glob("/modelarts")),
        "sagemaker": bool(host.glob("/opt/ml/metadata/resource-metadata.json")),
        "binder": "BINDER_LAUNCH_HOST" in host.env,
        "slurm-job": "SLURM_JOB_ID" in host.env,
        "slurm-login": host.which("sbatch") is not None,
    }
    return next((name for name, found in markers.items() if found), "local")
