# ogbn-products on an autoscaling cluster. GPUs are asked for by number, because the cluster starts with none.
graph:
  shards: 4
index:
  shards: 4
embedding:
  gpus: 1
  replicas: 4
llm:
  backend: vllm
  model: Qwen/Qwen2.5-7B-Instruct
  gpus: 1
  cpus: 2
  max_replicas: 8
  concurrency: 512
policy:
  budget: 20000
