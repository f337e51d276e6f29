"""The embedded Adult table: 32,561 rows of the 1994 US census.

Barry Becker and Ronny Kohavi (1996), UCI Machine Learning Repository, doi:10.24432/C5XW20, under
CC BY 4.0. This is its training file with a header added, stored as Parquet.
"""

from pathlib import Path

ADULT = Path(__file__).with_name("adult.parquet")
