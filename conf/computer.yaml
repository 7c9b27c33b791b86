# Wording for CS-TAG's Computers, whose texts are reviews.
domain:
  node: reviewed product
  nodes: computer products
  label: category
  answer_start: The category of this product is
  relation: bought or viewed with it
