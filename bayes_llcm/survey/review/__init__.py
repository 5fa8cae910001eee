"""The review: its items, its queues, its store and its page."""
