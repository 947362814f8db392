"""Faster ways to run the same graph in float32."""
