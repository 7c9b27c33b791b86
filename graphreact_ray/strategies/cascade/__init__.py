"""Policy `cascade`. `labelling` puts its stages in order, and `docs/method.md` explains them."""
