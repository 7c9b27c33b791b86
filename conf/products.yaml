# Wording for a catalogue whose edges join products that are bought together.
domain:
  node: product
  nodes: products
  label: category
  answer_start: The category of this product is
  relation: bought with it
