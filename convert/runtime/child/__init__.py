"""The code that runs a provider, in a process of its own: a fault on the GPU ends the process.

It runs under the interpreter given with --runtime. So it needs only numpy and ONNX Runtime 1.17, runs
on Python 3.8, and imports nothing from the rest of convert.
"""
