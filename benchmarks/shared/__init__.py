"""The parts that the benchmarks are built from. None of them is a benchmark."""
