# Wording for CS-TAG's History.
domain:
  node: book
  nodes: history books
  label: category
  answer_start: The category of this book is
  relation: bought or viewed with it
