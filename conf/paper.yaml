# The paper's model and K = N = M = 4. The lengths are this project's choice.
llm:
  model: lmsys/vicuna-7b-v1.5
  chat_template: "A chat between a curious user and an artificial intelligence assistant. USER: {message} ASSISTANT:"
policy:
  name: paper
  steps: 4
  neighbours: 4
  similar: 4
  thought_tokens: 96
  summary_tokens: 64
  context_tokens: 96
prompts:
  node_chars: 2000
  retrieved_chars: 600
domain:
  # The paper's summary prompt shows examples. Very small models copy them, so other presets have none.
  examples:
    - Similar items are about brewing coffee at home, so the likeliest class is one for kitchen goods.
    - Similar items are about routing packets under load, so the likeliest class is one for networks.
