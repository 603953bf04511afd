"""The kinds of node, under the module names that SystemDS gives them."""
