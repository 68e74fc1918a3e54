"""An install from start to end: survey and plan (flow), then compute on the device (verify)."""
