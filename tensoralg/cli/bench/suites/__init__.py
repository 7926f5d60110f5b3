"""Each module offers one `SUITE`. Libraries are imported only by the process that times them."""
