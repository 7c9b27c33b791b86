# Each experiment is a table. Each row changes some settings of policy `paper`, and is tested against the first row.
main:
  LLM alone: {policy.name: direct, policy.graph_tokens: none}
  LLM with graph tokens: {policy.name: direct}
  GraphReAct: {}
  cascade without an LLM: {policy.name: cascade, policy.budget: 0}
ablation:
  no actions: {policy.topological: false, policy.semantic: false, policy.refine: false}
  topological only: {policy.semantic: false, policy.refine: false}
  semantic only: {policy.topological: false, policy.refine: false}
  both retrievals: {policy.refine: false}
  refinement only: {policy.topological: false, policy.semantic: false}
  GraphReAct: {}
search:
  GraphReAct: {}
  Search instead: {policy.topological: false, policy.semantic: false}
steps:
  K = 4: {policy.steps: 4}
  K = 1: {policy.steps: 1}
  K = 2: {policy.steps: 2}
  K = 3: {policy.steps: 3}
  K = 6: {policy.steps: 6}
neighbours:
  N = 4: {policy.neighbours: 4}
  N = 1: {policy.neighbours: 1}
  N = 2: {policy.neighbours: 2}
  N = 8: {policy.neighbours: 8}
similar:
  M = 4: {policy.similar: 4}
  M = 1: {policy.similar: 1}
  M = 2: {policy.similar: 2}
  M = 8: {policy.similar: 8}
wording:
  as configured: {}
  terse: {domain.answer_start: "Answer:", domain.advice: "", domain.examples: []}
  neutral: {domain.node: item, domain.nodes: items, domain.label: class, domain.answer_start: The class of this item is}
  cautious: {domain.advice: Choose the most specific class that the evidence supports.}
policies:
  paper: {}
  direct: {policy.name: direct}
  glimpse: {policy.name: glimpse}
  cot: {policy.name: cot}
  adaptive: {policy.name: adaptive}
  cascade: {policy.name: cascade}
ceiling:
  cascade without an LLM: {policy.name: cascade, policy.budget: 0}
