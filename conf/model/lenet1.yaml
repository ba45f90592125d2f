name: lenet1
