"""What applies the bridge's patches to the loaded DGL, and switches them off and on."""

from nbkit.hooks.patches import Patcher

# Where DGL's own kernels ran forwards, their gradients must not come back to the bridge.
PATCHER = Patcher("dgl", untouched=["dgl.backend.pytorch.sparse"])
