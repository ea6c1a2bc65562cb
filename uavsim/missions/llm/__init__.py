"""The llm mission: the swarm serves a language model, token by token."""
