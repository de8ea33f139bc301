"""The emitters, which write the nodes of one precision each."""
