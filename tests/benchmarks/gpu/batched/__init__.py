"""The programs of `recurrences` in plain torch. Each function takes a program's inputs and gives its start symbol.

On a GPU these are bound by launches, so they take few steps of few operations, and never wait for the device in a
loop. Inputs are cut up by `unbind`, since the backward pass of a slice fills a tensor as large as the whole.
"""
