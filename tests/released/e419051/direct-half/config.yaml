source:
  nodes: null
  edges: null
  classes: null
  id: null
  title: null
  text: null
  label: null
  labels: null
  split: null
  embedding: null
  src: null
  dst: null
  encoding: null
  delimiter: null
  quotes: null
  comments: null
  edge_layout: null
  edge_header: null
  class_header: null
  drop_bad_rows: false
  corpus: false
  folder: null
  mirror: null
embedding:
  model: null
  revision: null
  max_tokens: 128
  prefix: ''
  precision: auto
  made_supplied: false
  replicas: null
  gpus: null
graph:
  shards: null
  placement: auto
index:
  shards: null
  kind: auto
  lists: null
  probes: 32
  device: auto
  gpu_share: 0.1
  space: text
llm:
  backend: transformers
  model: small
  revision: null
  checkpoint: null
  dtype: auto
  context: 16384
  chat_template: null
  min_replicas: 1
  max_replicas: 1
  tensor_parallel: 1
  gpus: 0
  cpus: 1
  threads: null
  concurrency: 1
  cache_gb: 2
  engine_args: {}
  request_args: {}
  base_url: null
  api_key_env: OPENAI_API_KEY
  requests_per_minute: null
  tokens_per_minute: null
  retries: 6
  top_logprobs: 20
  batch: false
policy:
  name: direct
  steps: 4
  neighbours: 4
  similar: 4
  think: true
  topological: true
  semantic: true
  refine: true
  probe: false
  graph_tokens: own
  thought_tokens: 32
  summary_tokens: 40
  context_tokens: 48
  corpus: null
  documents: 4
  reasoning_tokens: 64
  samples: 1
  temperature: 0.7
  lead: 1.6
  glimpse_chars: 80
  budget: null
  token_budget: null
  max_cost: null
  teacher: null
  sure: 0.85
  examples: null
  student: growing
  rounds: 4
  shortlist: null
  other: null
  levels: null
  classes: null
  multi_label: false
evidence:
  descriptions: null
  labels: null
  answers: null
domain:
  node: text
  nodes: texts
  label: topic
  answer_start: This text belongs to the field of
  relation: linked to it
  advice: ''
  examples: []
prompts:
  folder: null
  node_chars: 600
  retrieved_chars: 160
calibration:
  nodes: 8
  strength: null
  shares: prior
  policy: direct
select:
  split: null
  ids: null
  limit: 32
  seed: 0
run:
  retry_failed: false
  allow_change: []
  commit_seconds: 10
  max_attempts: 3
  max_failure_rate: 0.5
  stall_seconds: 600
  resource_seconds: 1800
  start_seconds: null
  driver_nodes: 100000
estimate:
  nodes: null
price:
  prompt: 0
  cached: null
  generated: 0
  engine_hour: 0
sweep:
  experiments: null
  seeds:
  - 0
  - 1
  - 2
  variants: {}
  presets: {}
train:
  workers: null
  seed: 0
  checkpoint_steps: 20
  fanouts:
  - 25
  - 10
  - 5
  encoder_width: 256
  encoder_steps: 50
  encoder_batch: 512
  encoder_learning_rate: 0.002
  split: train
  validation_split: null
  validation_nodes: 64
  graph_tokens: 5
  steps: 60
  group: 8
  groups_a_step: 2
  extra_classes: 24
  learning_rate: 0.02
  warm_start: words
  lora_rank: 0
  lora_learning_rate: 0.001
  reword: 0
  drop_tokens: 0
  gradient_checkpointing: null
ray:
  address: null
  dashboard: false
