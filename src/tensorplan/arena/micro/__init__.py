"""TensorFlow Lite for Microcontrollers: the arena that it needs, and models that need less.

Importing any module here needs the `tflite` extra.
"""
