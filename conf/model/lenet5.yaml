name: lenet5
