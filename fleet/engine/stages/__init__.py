"""What each kind of step does: planning, a task, the merge, and the chores after them."""
