# Wording for CS-TAG's Photo, whose texts are reviews.
domain:
  node: reviewed product
  nodes: camera and photo products
  label: category
  answer_start: The category of this product is
  relation: bought or viewed with it
