"""Composites, where CyteArc has them."""

from ._mounts import create_composite

__all__ = ["create_composite"]
