"""The back ends for numpy arrays. evaluate.py chooses among them.

    in_numpy    needs no numba: the shortcut for a plain max, and the stages in batches
    in_kernels  the back ends that run a kernel, and load it when they are first called
    kernel      a whole plan on a tile of points; `packing` lays the plan out for it
    pointwise   a whole plan on one point at a time; `layers` gives it a network
    few_points  a plain max, on too few points to fill a tile
    chosen      one output for each point, in numpy or in `chosen_kernel`
    index       when a cell index pays; `grid` is the index, and `halving` refines it

The kernels are made of `tiles`, which are made of `simd`. `jit` compiles them.
"""
