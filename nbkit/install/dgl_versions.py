"""The releases of DGL's CPU wheel that the bridge runs. The installer brings the first."""

BRIDGED = ("2.1.0", "1.1.3")
