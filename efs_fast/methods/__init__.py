"""The ways to pick frames. This package imports no torch.

A new method is a file with a subclass of `Method`, and a row in `METHODS`. The command line's flags, the
server's schema, the sweeps of `efs eval` and the keys of job results all follow from it.
"""

from efs_fast.methods.baselines import Aks, Bolt, Kfc, Mmr, TopK
from efs_fast.methods.efs import Efs
from efs_fast.methods.efs_plus import EfsPlus
from efs_fast.methods.interface import Method
from efs_fast.methods.uniform import Uniform
from efs_fast.methods.wfs_sb import WfsSb

METHODS: dict[str, type[Method]] = {
    "efs-plus": EfsPlus,
    "efs": Efs,
    "uniform": Uniform,
    "topk": TopK,
    "mmr": Mmr,
    "bolt": Bolt,
    "aks": Aks,
    "kfc": Kfc,
    "wfs-sb": WfsSb,
}
DEFAULT_METHOD = "efs-plus"
PAPER_METHOD = "efs"
DEFAULT_K = 16
