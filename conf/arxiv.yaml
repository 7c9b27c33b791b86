# Wording for ogbn-arxiv.
domain:
  node: paper
  nodes: papers
  label: arXiv subject
  answer_start: This paper belongs to the field of
  relation: that cite it or that it cites
