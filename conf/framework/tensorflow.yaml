# TensorFlow, with Keras.
name: tensorflow
