# Wording for Cora with 70 classes.
domain:
  node: paper
  nodes: computer science papers
  label: research area
  answer_start: This paper belongs to the field of
  relation: that cite it or that it cites
