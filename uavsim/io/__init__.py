"""File input and output: CSV, text, safetensors, users' Python files and plug-ins."""
