from pathlib import Path

from evrig.cli import main
from evrig_core.packages import add_import_directory

add_import_directory(Path.cwd())  # `python -m` puts it first, where it could shadow a package
main()
