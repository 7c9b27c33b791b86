# Every setting of release 0328a70, each with a value that is not its default.
source:
  nodes: other
  edges: other
  classes: other
  id: other
  title: other
  text: [brand, blurb]
  label: other
  split: other
  embedding: other
  src: other
  dst: other
  encoding: cp1251
  delimiter: ;
  drop_bad_rows: true
  corpus: true
  folder: other
  mirror: other
embedding: {model: other, max_tokens: 129, made_supplied: true, replicas: 2, gpus: 0.5}
graph: {shards: 2}
index: {shards: 2, kind: ivf, lists: 2, probes: 33, device: cpu, space: encoder}
llm:
  backend: openai
  model: other
  checkpoint: other
  dtype: float16
  context: 16385
  chat_template: other
  min_replicas: 2
  max_replicas: 8
  tensor_parallel: 2
  gpus: 0.5
  cpus: 0.5
  threads: 2
  concurrency: 2
  cache_gb: 1.0
  engine_args: {seed: 1}
  base_url: http://127.0.0.1/v1
  api_key_env: other
  requests_per_minute: 0.5
  tokens_per_minute: 0.5
  retries: 7
  top_logprobs: 21
policy: {name: paper, steps: 5, neighbours: 5, similar: 5, think: false, topological: false, semantic: false, refine: false,
  probe: true, graph_tokens: none, thought_tokens: 33, summary_tokens: 41, context_tokens: 49, corpus: other, documents: 5,
  reasoning_tokens: 65, samples: 2, temperature: 0.35, lead: 2.5, glimpse_chars: 81, budget: 2, token_budget: 2,
  teacher: cot, rounds: 5}
evidence: {descriptions: other, labels: other}
domain:
  node: other
  nodes: other
  label: other
  answer_start: other
  relation: other
  advice: other
  examples: [An example.]
prompts: {folder: other, node_chars: 601, retrieved_chars: 161}
calibration: {nodes: 65, strength: 0.5, policy: same}
select: {split: other, limit: 2, seed: 2}
run: {retry_failed: true, commit_seconds: 5.0, max_attempts: 4, max_failure_rate: 0.25, stall_seconds: 300.0, resource_seconds: 900.0}
estimate: {nodes: 2}
price: {prompt: 0.5, cached: 0.5, generated: 0.5, engine_hour: 0.5}
sweep:
  experiments: [steps]
  seeds: [7]
  variants:
    short: {policy.steps: 2}
  presets: {cora: citations}
train:
  workers: 2
  seed: 2
  checkpoint_steps: 21
  fanouts: [3, 2]
  encoder_width: 257
  encoder_steps: 51
  encoder_batch: 513
  encoder_learning_rate: 0.001
  split: other
  validation_split: other
  validation_nodes: 65
  graph_tokens: 6
  steps: 61
  group: 9
  groups_a_step: 3
  extra_classes: 25
  learning_rate: 0.01
  warm_start: random
  lora_rank: 2
  lora_learning_rate: 0.0005
  reword: 0.5
  drop_tokens: 0.5
  gradient_checkpointing: true
ray: {address: other, dashboard: true}
