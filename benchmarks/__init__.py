"""Speed and memory benchmarks: `make bench`. See docs/performance.md."""
