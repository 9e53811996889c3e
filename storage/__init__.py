"""Bytes in and out: finding data sets, decoding images, the Zarr cache and exports."""
