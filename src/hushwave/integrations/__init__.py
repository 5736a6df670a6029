"""Audio filters for voice-agent frameworks. Each module requires the extra of the same name."""
