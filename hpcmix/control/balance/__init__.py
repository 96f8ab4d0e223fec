"""Turning a job's tolerance into a plan for each shard, call site and step. Nothing here waits."""
