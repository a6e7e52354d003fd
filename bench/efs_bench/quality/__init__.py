"""`efs-bench quality`: how well each method picks, on montages whose content is known by construction."""
