"""Real threads for code that may block, whether or not gevent has patched the process."""
