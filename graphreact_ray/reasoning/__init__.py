"""Policies, actions and prompts. Nothing here imports Ray, torch or vLLM."""
