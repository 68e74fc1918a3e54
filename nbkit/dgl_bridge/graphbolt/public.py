"""The names of `dgl.graphbolt`."""

import dgl

from nbkit.dgl_bridge.graphbolt.datasets import (
    BuiltinDataset,
    Dataset,
    OnDiskDataset,
    OnDiskTask,
    Task,
)
from nbkit.dgl_bridge.graphbolt.features import (
    BasicFeatureStore,
    DiskBasedFeature,
    Feature,
    FeatureFetcher,
    FeatureKey,
    FeatureStore,
    OnDiskFeatureData,
    TorchBasedFeature,
    TorchBasedFeatureStore,
    cached_feature,
)
from nbkit.dgl_bridge.graphbolt.fusing import from_dglgraph
from nbkit.dgl_bridge.graphbolt.graph import FusedCSCSamplingGraph
from nbkit.dgl_bridge.graphbolt.ids import (
    CANONICAL_ETYPE_DELIMITER,
    ORIGINAL_EDGE_ID,
    etype_str_to_tuple,
    etype_tuple_to_str,
    expand_indptr,
    index_select,
    isin,
    seed_type_str_to_ntypes,
    unique_and_compact,
)
from nbkit.dgl_bridge.graphbolt.items import (
    HeteroItemSet,
    ItemSampler,
    ItemSet,
    minibatcher_default,
)
from nbkit.dgl_bridge.graphbolt.links import (
    NegativeSampler,
    SeedEdgesExcluder,
    UniformNegativeSampler,
    add_reverse_edges,
    exclude_seed_edges,
)
from nbkit.dgl_bridge.graphbolt.loader import DataLoader
from nbkit.dgl_bridge.graphbolt.minibatch import MiniBatch
from nbkit.dgl_bridge.graphbolt.samplers import InSubgraphSampler, NeighborSampler, SubgraphSampler
from nbkit.dgl_bridge.graphbolt.stages import CopyTo, MiniBatchTransformer
from nbkit.dgl_bridge.graphbolt.subgraph import CSCFormatBase, SampledSubgraph

CPUCachedFeature = GPUCachedFeature = cpu_cached_feature = gpu_cached_feature = cached_feature
fused_csc_sampling_graph = SamplingGraph = FusedCSCSamplingGraph
ItemSetDict = HeteroItemSet
SampledSubgraphImpl = SampledSubgraph


def seed(val: int) -> None:
    dgl.seed(val)


__all__ = [
    "CANONICAL_ETYPE_DELIMITER",
    "ORIGINAL_EDGE_ID",
    "BasicFeatureStore",
    "BuiltinDataset",
    "CPUCachedFeature",
    "CSCFormatBase",
    "CopyTo",
    "DataLoader",
    "Dataset",
    "DiskBasedFeature",
    "Feature",
    "FeatureFetcher",
    "FeatureKey",
    "FeatureStore",
    "FusedCSCSamplingGraph",
    "GPUCachedFeature",
    "HeteroItemSet",
    "InSubgraphSampler",
    "ItemSampler",
    "ItemSet",
    "ItemSetDict",
    "MiniBatch",
    "MiniBatchTransformer",
    "NegativeSampler",
    "NeighborSampler",
    "OnDiskDataset",
    "OnDiskFeatureData",
    "OnDiskTask",
    "SampledSubgraph",
    "SampledSubgraphImpl",
    "SamplingGraph",
    "SeedEdgesExcluder",
    "SubgraphSampler",
    "Task",
    "TorchBasedFeature",
    "TorchBasedFeatureStore",
    "UniformNegativeSampler",
    "add_reverse_edges",
    "cpu_cached_feature",
    "etype_str_to_tuple",
    "etype_tuple_to_str",
    "exclude_seed_edges",
    "expand_indptr",
    "from_dglgraph",
    "fused_csc_sampling_graph",
    "gpu_cached_feature",
    "index_select",
    "isin",
    "minibatcher_default",
    "seed",
    "seed_type_str_to_ntypes",
    "unique_and_compact",
]
