"""`hpcmix bench`: hpcmix and its FP64 peers, timed in turn at sustained load."""
