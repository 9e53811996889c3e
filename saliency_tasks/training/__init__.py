"""Training `neural` and `neural-large`, with PyTorch, which nothing else in the product needs.

mobilenet, dinov2   the pretrained backbones; `projection` holds DINOv2's 8-bit layers
networks            each backbone with its decoder
designs             each network's first weights and schedules
spool               examples on disk
augmentation        the pictures that one labelled photograph is turned into
batches             the schedule, and the pictures of each step
loop, optimiser     the loss, the steps and checkpoints
onnx_file           a network to and from the file that the product runs
refiner             the network that refines the edges of cut-outs, and its training
composites          the pictures with true alpha that it learns from
"""
