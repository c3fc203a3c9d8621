"""How long services wait beside batch work on users' kernels, in guests with 8 emulated CPUs."""
