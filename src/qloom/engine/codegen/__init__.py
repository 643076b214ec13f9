"""Code generation: a plan becomes instructions for the CPU and Triton backends."""
