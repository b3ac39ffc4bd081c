"""`python -m oncoslice`."""

from oncoslice.cli.main import run

if __name__ == "__main__":
    run()
