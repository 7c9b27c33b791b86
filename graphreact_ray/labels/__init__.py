"""What labels mean: the label space, annotations, and `resolve`, which turns annotations into predictions."""
