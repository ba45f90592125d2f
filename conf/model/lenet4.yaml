name: lenet4
