"""`efs-bench quality`: how well each method picks, on edited footage, human labels and montages."""
