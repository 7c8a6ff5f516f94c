//! Throwaway real Kubernetes clusters for tests, benchmarks and the trial run.
