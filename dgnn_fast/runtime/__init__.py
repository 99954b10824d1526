"""What a job runs on: its device, its processes, its memory, and its progress reports."""
