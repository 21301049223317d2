"""The sharded replay service: tables, the gRPC shard, its client and the run's rate limiter."""
