"""The registry `evrig.methods`: trainable methods by name."""

from evrig_core.registry import Registry
lazy from diagnosis.models.pipeline import MethodPipeline

METHODS: Registry[MethodPipeline] = Registry("evrig.methods", "trainable method")
