"""PyTorch modules, and nothing that trains them."""
