"""The built-in declarations. They name no tolerance, skip or backend."""
