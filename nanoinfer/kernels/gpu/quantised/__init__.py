"""Products with int8 and int4 weights, in Triton. kernels/quantised/ defines the formats."""
