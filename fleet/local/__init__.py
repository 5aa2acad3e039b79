"""Private mode: a Redis and a worker that last as long as one command or script."""

from fleet.posix import require_posix

# Here, so that it comes before any of this package's modules imports fcntl.
require_posix("Running without a shared Redis")
