"""Atomic writes, paths, text formatting, logging, the thread pool and the allocator."""
