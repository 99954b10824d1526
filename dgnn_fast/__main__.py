"""`python -m dgnn_fast`, which is also how torchrun starts the command."""

from dgnn_fast.cli import main

if __name__ == "__main__":
    main()
