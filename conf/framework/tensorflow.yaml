name: tensorflow
