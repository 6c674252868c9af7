"""Real training jobs, shared by the interop tests, the fixtures and the benchmark."""
