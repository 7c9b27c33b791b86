"""The steps that `run`, `learn`, `predict` and `reclass` share: plan, gather, fit, resolve and store."""
