"""Trainable methods, the models that training produces, and the model file."""
