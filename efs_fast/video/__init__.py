"""Reading videos.

A `timeline` says when each frame is shown. A `plan` names the wanted frames and the packets that they need.
One of the `decoders` decodes those, and `picture` turns each into upright RGB.
"""
