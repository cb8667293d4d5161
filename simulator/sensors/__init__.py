"""Sensor models: sampled channels, and pickups on toothed wheels."""
