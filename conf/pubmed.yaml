# Wording for Pubmed, whose papers are about diabetes.
domain:
  node: paper
  nodes: papers on diabetes
  label: kind of diabetes
  answer_start: This paper studies
  relation: that cite it or that it cites
