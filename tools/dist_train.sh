#!/usr/bin/env bash
# Distributed training: tools/dist_train.sh CONFIG PROCESSES_PER_NODE [train.py options]
# For multi-node training, run it on every node with NNODES, NODE_RANK, MASTER_ADDR and PORT set.
set -euo pipefail
config=${1:?missing argument CONFIG}
process_count=${2:?missing argument PROCESSES_PER_NODE}
shift 2
exec "${PYTHON:-python}" -m torch.distributed.run --nproc-per-node "$process_count" \
    --nnodes "${NNODES:-1}" --node-rank "${NODE_RANK:-0}" \
    --master-addr "${MASTER_ADDR:-127.0.0.1}" --master-port "${PORT:-29500}" \
    "$(dirname "$0")/train.py" "$config" --launcher pytorch "$@"
