"""Running a job: shards, ranks, workers, the controller and its files."""
