"""Running `parfor`, on threads or on a cluster."""
