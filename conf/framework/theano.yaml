name: pytensor  # the maintained continuation of Theano
