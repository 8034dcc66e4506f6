"""`python -m mdem`."""

from mdem.cli import main

if __name__ == "__main__":
    main()
