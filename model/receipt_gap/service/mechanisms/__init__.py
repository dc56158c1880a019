"""What a layer may do besides retrying. Each is one module, which guards.py calls."""
