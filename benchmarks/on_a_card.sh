#!/usr/bin/env bash
# Every figure that docs/performance.md lacks for an NVIDIA card. Run it from the top of a checkout,
# with the dev extra and torch_geometric installed. Its arguments name the two data sets, if they
# are not to be downloaded.
set -euxo pipefail
gowalla=${1:-gowalla} yelp=${2:-yelp2018}
export NBKIT_STRICT=1

nbkit check --full --device cuda
python -m pytest -k "card or cuda_graph" tests/test_{spmm,bpr,top_k,training,softmax,operators*}.py
compute-sanitizer --error-exitcode 1 python -m pytest -k card tests/test_{spmm,bpr,top_k,operators}.py

nbkit bench --dataset "$gowalla" --device cuda
nbkit train --dataset "$gowalla" --device cuda --epochs 10 --no-knn
nbkit train --dataset "$gowalla" --device cuda --preset fast --no-knn
# 50 million pairs are 100 million edges. The last part trains on 100 million pairs.
python benchmarks/suite.py --device cuda --pairs 50000000 --plot spmm-card.png \
  --graphs "$gowalla" "$yelp" uniform heavy-tailed clustered
