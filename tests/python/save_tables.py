"""Save one table with a column of each type in the given folder, in the ways that pandas' users do."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

folder, generator, rows = Path(sys.argv[1]), np.random.default_rng(1), 80
table = pd.DataFrame(
    {
        "weight": generator.normal(5, 2, rows).round(3),
        "count": pd.array(generator.integers(0, 9, rows), "Int64"),
        "town": generator.choice(["Москва", "Казань", "Новосибирск"], rows),
        "code": generator.choice(["007", "042", "310"], rows),
        "member": generator.random(rows) < 0.5,
        "day": (pd.Timestamp("2023-01-01") + pd.to_timedelta(generator.integers(0, 900, rows), "D")).date,
        "moment": pd.Timestamp("2024-03-01") + pd.to_timedelta(generator.integers(0, 90_000, rows), "min"),
        "kind": generator.choice(["a", "b"], rows),
    }
).astype({"moment": "datetime64[ns]"})
table.loc[::7, ["weight", "count", "town", "moment"]] = None

table.to_csv(folder / "plain.csv", index=False)
table.to_csv(folder / "cp1251.csv", encoding="cp1251", sep=";", decimal=",", date_format="%d.%m.%Y %H:%M")
for codec in ("snappy", "zstd", "gzip", "lz4"):
    table.sample(frac=1, random_state=1).to_parquet(folder / f"{codec}.parquet", compression=codec)
books = {"one": {"rows": table}, "several": {"notes": table[["town", "code"]], "rows": table}}
for name, sheets in (books | {"twice": {"May": table, "June": table}}).items():
    with pd.ExcelWriter(folder / f"{name}.xlsx") as book:
        for sheet, frame in sheets.items():
            frame.to_excel(book, sheet_name=sheet, index=False, startrow=len(sheets) - 1, startcol=len(sheets) - 1)
