"""The data sets of those tutorials, each downloaded at its first use to where SystemDS keeps it."""
