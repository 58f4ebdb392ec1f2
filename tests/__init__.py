import os
import shutil

# Triton reads this when it is first imported, which torch does early.
if not shutil.which("nvidia-smi"):
    os.environ["TRITON_INTERPRET"] = "1"
