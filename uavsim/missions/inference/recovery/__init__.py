"""Recovery from failures and lost routes: of whole requests, of divided tasks and of task graphs."""
