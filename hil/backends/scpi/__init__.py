"""Drivers for SCPI instruments, through PyVISA."""
