//! Starts real services for tests, benchmarks and the demo.
