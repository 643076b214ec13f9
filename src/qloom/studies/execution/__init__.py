"""Scheduling, execution and storage of trials."""
