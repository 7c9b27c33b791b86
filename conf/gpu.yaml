# One machine with one GPU of 24 GB or more.
llm:
  backend: vllm
  model: Qwen/Qwen2.5-7B-Instruct
  gpus: 1
  max_replicas: 1
  concurrency: 256
