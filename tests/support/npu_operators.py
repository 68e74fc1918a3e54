"""What is known about torch's operators on an NPU. This file imports nothing.

Sources: Ascend/op-plugin (op_plugin_functions.yaml, and each operator's file in ops/opapi), and
CANN's ops-nn and ops-math, as of August 2026. tests/npu compares the names with real torch_npu.
"""

# Look an operator up before adding it: torch_npu registers some that it computes on the host.
# A name stands for its in-place form too.
REGISTERED = """
    __lshift__ __rshift__ _embedding_bag _embedding_bag_forward_only _index_put_impl
    _local_scalar_dense _log_softmax _log_softmax_backward_data _prelu_kernel _prelu_kernel_backward
    _softmax _softmax_backward_data _to_copy _unique2 abs add addcdiv addcmul addmm addmv all amax
    amin any arange argmax argmin baddbmm bernoulli binary_cross_entropy_with_logits bincount
    bitwise_and bitwise_not bitwise_or bitwise_xor bmm cat ceil clamp clamp_max clamp_min clone
    constant_pad_nd copy cos cumsum div dot elu elu_backward embedding embedding_dense_backward
    empty empty_like empty_strided eq equal exp eye fill flip floor floor_divide fmod gather ge gelu
    gelu_backward gt index index_add index_copy index_fill index_put index_select isnan le
    leaky_relu leaky_relu_backward lerp linalg_vector_norm log log1p log_sigmoid_backward
    log_sigmoid_forward logical_and logical_not logical_or lt masked_fill masked_select max maximum
    mean min minimum mm mse_loss mse_loss_backward mul mv nan_to_num native_batch_norm
    native_batch_norm_backward native_dropout native_dropout_backward native_layer_norm
    native_layer_norm_backward ne neg nll_loss_backward nll_loss_forward nonzero normal ones_like
    pow random randperm reciprocal relu remainder repeat repeat_interleave roll round rsqrt rsub
    scatter scatter_add searchsorted sgn sigmoid sigmoid_backward sign silu silu_backward sin
    smooth_l1_loss smooth_l1_loss_backward softplus softplus_backward sort sqrt stack sub sum tanh
    tanh_backward threshold_backward topk uniform unique_consecutive var where zero
"""
# Views, and what torch itself composes from registered operators.
COMPOSED = """
    _is_any_true _unsafe_view alias as_strided cummax detach diagonal diagonal_copy expand full_like
    isinf lift_fresh new_empty new_empty_strided new_full new_ones new_zeros permute rand_like
    randn_like select select_backward slice slice_backward split split_with_sizes squeeze t
    transpose unbind unsafe_split_with_sizes unsqueeze view zeros_like
"""
# On CANN 8, torch_npu sends these through CANN's operator compiler.
COMPILED_ON_CANN_8 = ("__lshift__", "__rshift__", "_embedding_bag_forward_only")
MOST_BAGS = 8 * 20_000  # a core's offsets must fit on the chip, and some chips have 8 cores


class NotOnTheNpu(Exception):
    pass


def check_limits(name, args):
    """The limits of CANN's kernels that torch_npu does not check."""
    if name == "topk" and not args[0].is_floating_point():
        raise NotOnTheNpu("topk ranks integers on the AI CPU, far too slowly for a catalogue")
    if name in ("_embedding_bag", "_embedding_bag_forward_only"):
        table, indices, offsets = args[:3]
        if not (table.numel() and indices.numel()):
            raise NotOnTheNpu(f"{name} leaves its result unwritten when an input is empty")
        if len(offsets) > MOST_BAGS:
            raise NotOnTheNpu(f"{name} has more bags than fit on the chip")
