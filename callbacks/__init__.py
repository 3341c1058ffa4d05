"""What happens around each training step and epoch."""
