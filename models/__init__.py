"""Backbones, and the LightningModules that wrap them."""
