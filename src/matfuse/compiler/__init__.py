"""The driver, which turns a block into a Python function. Start reading at `stages.py`.

stages                          the stages in one list, and the printed form after each
specialise, binding, remote     the stages that no other package holds
blocks, guards                  when a block is compiled, and the cache of its compiled forms
payback, fused, routines        when machine code repays its compile time
reuse                           taking the results of work that has been done before
encoders, compressing           leaving a result compressed or in parts
compressed_copies               compressing, unasked, what a loop keeps reading
compressed_reads                compressing a file as it is read
workers, remote_steps, tasks    sending a step to a cluster, and running it there
context, observer               the state that all of these share, and who watches them
"""
