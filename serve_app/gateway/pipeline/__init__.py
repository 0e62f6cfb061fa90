"""The request pipeline: count, admit, shrink, proxy and settle."""
