"""The environment variable that names the mapping's device, here and in child processes."""

DEVICE = "NBKIT_DGL_DEVICE"  # anything that --device takes, or "off"
