"""Reading tables as people save them: CSV and its kin, JSON, Parquet, workbooks and GraphML, compressed or not."""
