"""Maths on tensors, with no modules."""
