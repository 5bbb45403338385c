import subprocess
import sys

SCRIPT = """
import resource
from dicom_node.allocator import keep_freed_memory

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    b"x" * 2**26
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

keep_freed_memory()
print(faults(), faults())
"""


def test_a_freed_buffer_is_not_faulted_in_again():
    first, second = map(int, subprocess.check_output([sys.executable, "-c", SCRIPT]).split())
    assert second < first / 10
