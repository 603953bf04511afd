"""Sums of products: a region of maps, sums and products is normalised, and its cheapest form is found.

terms       the normal form, a sum of products over named axes
forms       one way to compute a product or a sum, with its price
planning    the order of each product, and what to factor out of a sum
building    from a form back to nodes
inverses    the factorisation through which an inverse is applied
checks      what must hold at run time for a form to be as accurate as the written one
samples     the few cells that a check computes
long_way    what runs if a check fails
search      which sums to distribute. Start here
"""
