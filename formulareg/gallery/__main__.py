"""python -m formulareg.gallery [FOLDER]"""

import argparse

from formulareg.errors import FormulaRegError
from formulareg.gallery import write_gallery

parser = argparse.ArgumentParser(
    "python -m formulareg.gallery", description="Write example reports."
)
parser.add_argument(
    "folder", nargs="?", default="reports", help="where to write (default: reports)"
)
try:
    print(*write_gallery(parser.parse_args().folder), sep="\n")
except FormulaRegError as error:
    parser.error(str(error))
