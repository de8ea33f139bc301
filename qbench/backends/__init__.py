"""Running models: the backend protocol, its implementations, and what is built on any of them."""
