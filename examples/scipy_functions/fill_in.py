"""Stand in for a reviewer: `fill_in.py TABLE` labels each function by the subpackage that SciPy's authors put it in."""

import sys

import pandas as pd
from write_tables import functions

table = pd.read_csv(sys.argv[1], dtype=str, keep_default_na=False)
table["label"] = table["id"].map({name: category for name, category, _ in functions()})
table.to_csv(sys.argv[1], index=False)
