"""`retinode serve`."""

import gc
import os
import signal

from dicom_node.commands.console import Config, fail, settings_from


def serve(config: Config = None) -> None:
    """Run the node until SIGTERM or Ctrl-C: receive, analyse, deliver, and serve the worklist."""
    from dicom_node import logs

    logs.configure()
    settings = settings_from(config)
    os.umask(0o077)
    reader, writer = os.pipe()  # a signal may land on any thread, and must wake this one
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda *_: None)

    from dicom_node.service import Service
    from dicom_node.settings import SettingsError

    try:
        with Service(settings):
            gc.freeze()  # the libraries' objects would lengthen every collection, and the exit
            os.read(reader, 1)
    except SettingsError as error:
        fail(str(error))
