"""Run PyG's `MessagePassing` without making its edges-by-features tensors.

    patches.py    replaces PyG's gather, `scatter` and `softmax`.
    decision.py   decides whether a gather is deferred. It asks
    purity.py     whether `message` does nothing but arithmetic.
    deferred.py   records that arithmetic, and computes it as written whenever a value is needed.
    kernels.py    recognises records that one of nbkit's operators computes directly.
    extremes.py   has max and min with torch's rules for ties and NaN.

Only patches.py and decision.py import PyG.
"""
