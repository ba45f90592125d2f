# Another name for `pytensor`, which is the maintained continuation of Theano.
name: pytensor
