"""What labels mean: the label space, annotations, `resolve`, audits and promises."""
