"""Pictures for people.

style       the choices for cut-outs, crops and thumbnails
cutouts     the object alone, with alpha from `matting` and an edge cleaned by `colours`
crops       windows of a photograph, at its own size or as thumbnails
render      masks and overlays
scenes      the demo's pictures
"""
