# Wording for CS-TAG's Children.
domain:
  node: book
  nodes: children's books
  label: category
  answer_start: The category of this book is
  relation: bought or viewed with it
