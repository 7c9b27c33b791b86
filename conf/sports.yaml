# Wording for CS-TAG's Fitness, which the paper calls Sports.
domain:
  node: product
  nodes: fitness products
  label: category
  answer_start: The category of this product is
  relation: bought or viewed with it
