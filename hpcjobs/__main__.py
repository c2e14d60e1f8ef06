import atexit
import gc
import sys


def main() -> None:
    gc.set_threshold(100_000)  # Many thousand records are made, and few of them become garbage.
    if "--dry-run" in sys.argv:  # It ends soon, and keeps nearly all that it makes.
        gc.disable()
    atexit.register(gc.freeze)  # Or Python would search them all for garbage as it exits.
    from .cli import main as command_line

    command_line(prog_name="hpcjobs")


if __name__ == "__main__":
    main()
