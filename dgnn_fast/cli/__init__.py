"""The `dgnn-fast` command: arguments and display only. Each command imports its work late."""
