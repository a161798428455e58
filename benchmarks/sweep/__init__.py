"""Every estimator, command and reader beside a peer, on inputs that nothing was tuned on.

`calls` and `commands` list what is timed, `driver` runs it and `suites` prints it. The peers'
environment imports these modules too, so hpcspec and mpi4py are imported only where they are used.
"""
