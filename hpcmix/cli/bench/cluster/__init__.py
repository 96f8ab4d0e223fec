"""`hpcmix bench --cluster`: checkpoints, memory, and a model of many GPUs."""
