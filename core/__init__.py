"""What every part shares: settings, the chunk format, the run folder."""
