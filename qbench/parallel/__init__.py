"""Spreading work over this machine's cores, or over an executor's workers."""
