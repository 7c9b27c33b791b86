# Wording for papers whose edges are citations.
domain:
  node: paper
  nodes: papers
  label: topic
  answer_start: This paper belongs to the field of
  relation: that cite it or that it cites
