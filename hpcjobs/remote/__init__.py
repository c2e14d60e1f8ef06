"""Work on another machine, through the same hpcjobs there and the user's own `ssh`.

`ssh`, `send`, `pull` and `install` run on the user's machine. They call `receive` and `export` over there.
"""
