import atexit
import gc
import os
import sys


def main() -> None:
    if sys.argv[1:] == ["status"]:
        from .memo import recall

        if table := recall():
            try:
                sys.stdout.buffer.write(table)
                sys.stdout.flush()
            except BrokenPipeError:
                os._exit(0)
            return
    gc.set_threshold(100_000)  # Many thousand records are made, and few of them become garbage.
    atexit.register(gc.freeze)  # Or Python would search them all for garbage as it exits.
    from .cli import main as command_line

    command_line(prog_name="hpcjobs")


if __name__ == "__main__":
    main()
