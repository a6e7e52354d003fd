"""The GPU decoders. Only `nvdec.py` and `dali.py` touch NVIDIA's libraries; the rest runs anywhere."""
