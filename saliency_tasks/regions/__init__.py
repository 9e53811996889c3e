"""Colour palettes, and segmentations whose regions follow the image, whatever their size.

Labels are as in `saliency_tasks.superpixels`: uint16 (H, W), numbering the regions 0..n-1.
"""
