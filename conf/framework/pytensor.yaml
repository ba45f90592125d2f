name: pytensor
