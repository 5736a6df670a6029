"""Speech quality metrics, shared by evaluation and by validation during training."""
