"""Reading tables as people save them: CSV, TSV, JSON Lines and Parquet, compressed or not."""
