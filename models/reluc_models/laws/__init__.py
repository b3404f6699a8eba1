"""Piecewise-affine laws, given region by region, as maxima of minima. `piecewise` is the way in.

A real `law` is inexact: its regions overlap or leave gaps, and its values jump a little between them. So every facet
and every affine law has `margins`, which follow the size of its own numbers at the point in question.

| step                    | what it does                                                                          |
|-------------------------|---------------------------------------------------------------------------------------|
| `frame`, `regions`      | put the regions in coordinates where their detail is about 1                          |
| `crossings`             | walk across the regions, to see how inexact they are, and to name a jump              |
| `output`                | take one output, at the narrowest margins that work, and merge its equal laws         |
| `splitting`             | find minima that equal it, on the `cells` that are surely in a region                 |
| `lattice`, `sharing`    | keep few and short minima, and find what those have in common                         |
| `certificate`           | bound the result's distance from the law, on the whole of every region                |
| `violation`             | tell the regions from what is outside them                                            |
"""
