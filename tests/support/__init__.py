"""Signal generators and reference models for tests and benchmarks."""
