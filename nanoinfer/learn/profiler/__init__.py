"""A profiler and sanitizer for CUDA that needs no GPU. It watches the shim run unchanged source.

    hooks/          C++ that sees each access and branch: counters.cpp counts, races.cpp checks
    assembly.py     finds the source line of each of those accesses
    build.py        compiles a file with the hooks in it
    records.py      what a run leaves: a Profile, with its launches, counters and faults
    programs.py     profiles a whole program, which has a main()
    commands.py     the command `profile`, which runs programs.py on a file
    functions.py    calls one function of a file on tensors: profiled, plainly, or on a GPU
    engine.py       profiles the engine's own CUDA kernels
    tensors.py      tells the shim which tensors the kernels of those two may touch
    validity.py     says whether a file that does not compile is wrong, or only not supported
    nvcc.py         asks NVIDIA's compiler whether a file is valid, and for its registers
    gpus.py         occupancy, and an estimate of the time on a T4 and an H100
    text.py         the report

docs/profiler.md says what is counted, and what is not.
"""
