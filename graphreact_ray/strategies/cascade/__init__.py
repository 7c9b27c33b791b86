"""The parts of policy `cascade`. `runner.cascading` puts them in order, and `docs/method.md` explains them."""
