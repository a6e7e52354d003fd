"""`efs-bench quality`: how well each method picks, on montages whose truth is known by construction."""
