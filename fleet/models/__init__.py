"""Model endpoints: requests, replies, quota and budget."""
