# Two cores, no GPU.
llm:
  backend: transformers
  gpus: 0
  concurrency: 16
  cache_gb: 1.5
embedding:
  gpus: 0
