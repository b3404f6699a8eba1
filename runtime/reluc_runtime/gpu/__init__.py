"""A plan on torch tensors that are not on the CPU. evaluator.py chooses the back end.

in_torch.py needs only torch. in_kernels.py, and Triton with it, loads only for a card that the kernels serve.

To follow a kernel, read job.py (what it computes), tiles.py (in what shape), tables.py (from what), and kernels.py.
"""
