"""File to complete findings, beside the fastest published detectors on the same files and device.

    python -m benchmarks.findings FOLDER_OF_JPEGS [--device cuda] [--weights DIR]

Each contender runs in a process of its own, after a warm-up pass, with an allocator that keeps
freed memory. The peers are untrained, which spares them any boxes or blobs to sort out.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

Run = Callable[[list[Path]], object]
CORES = len(os.sched_getaffinity(0))
BATCH = 32
ENVIRONMENT = {
    "MALLOC_TRIM_THRESHOLD_": str(1 << 32),
    "MALLOC_MMAP_THRESHOLD_": str(1 << 32),
    "OMP_NUM_THREADS": str(CORES),
    "YOLO_OFFLINE": "true",
    "YOLO_AUTOINSTALL": "false",
}


def batches(files: list[Path]) -> list[list[Path]]:
    return [files[start : start + BATCH] for start in range(0, len(files), BATCH)]


def retinode(args: argparse.Namespace) -> Run:
    from inference.analyzer import Analyzer
    from inference.options import Options
    from inference.photograph import Photograph

    analyzer = Analyzer(Options(args.device, args.weights))
    return lambda files: analyzer.analyze([Photograph(file.read_bytes()) for file in files])


def yolo(args: argparse.Namespace, exported: bool = False) -> Run:
    import cv2
    import torch
    from ultralytics import YOLO

    model = YOLO("yolov8n.yaml")
    if exported:
        from inference.runtimes import quiet_openvino  # noqa: F401

        model = YOLO(model.export(format="openvino", imgsz=(1088, 1600)), task="detect")
    gpu = args.device != "cpu"
    size = (1088, 1600) if exported else 1600
    pool = ThreadPoolExecutor(CORES)

    def run(files: list[Path]) -> None:
        for batch in batches(files):
            torch.set_num_threads(CORES)
            cv2.setNumThreads(CORES)
            if gpu:  # Ultralytics would decode on one core; this gives it all of them
                pictures = list(pool.map(cv2.imread, map(str, batch)))
                model.predict(pictures, imgsz=size, half=True, device=args.device, verbose=False)
            else:
                model.predict(str(folder_of(batch)), imgsz=size, device="cpu", verbose=False)

    return run


def folder_of(files: list[Path]) -> Path:
    folder = Path(tempfile.mkdtemp(dir="."))
    for number, file in enumerate(files):
        (folder / f"{number}.jpg").symlink_to(file)
    return folder


def unet(args: argparse.Namespace) -> Run:
    import cv2
    import segmentation_models_pytorch as smp
    import torch

    model = smp.Unet("se_resnext50_32x4d", encoder_weights=None, classes=5).eval()

    @torch.inference_mode()
    def run(files: list[Path]) -> None:
        for file in files:
            picture = torch.from_numpy(cv2.resize(cv2.imread(str(file)), (1024, 1024)))
            model(picture.permute(2, 0, 1)[None] / 255).argmax(1)

    return run


# Each with the number of photographs in a timed pass on the CPU and on a GPU.
CONTENDERS: dict[str, tuple[Callable[[argparse.Namespace], Run], int, int]] = {
    "Retinode": (retinode, 54, 810),
    "YOLOv8n, Ultralytics": (yolo, 27, 96),
    "YOLOv8n, OpenVINO export": (lambda args: yolo(args, exported=True), 27, 0),
    "U-Net SE-ResNeXt50": (unet, 2, 0),
}


def measure(args: argparse.Namespace) -> float:
    build, on_cpu, on_gpu = CONTENDERS[args.only]
    count = on_cpu if args.device == "cpu" else on_gpu
    files = (sorted(args.folder.glob("*.jpg")) * count)[:count]
    run = build(args)
    run(files[: max(count // 3, 1)])
    passes = []
    for _ in range(args.passes):
        started = time.perf_counter()
        run(files)
        passes.append((time.perf_counter() - started) / count)
    return statistics.median(passes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--weights", type=lambda text: Path(text).resolve())
    parser.add_argument("--passes", type=int, default=3)
    parser.add_argument("--only", choices=CONTENDERS)
    args = parser.parse_args()
    if args.only:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["YOLO_CONFIG_DIR"] = scratch
            sys.path.insert(0, str(Path.cwd()))
            os.chdir(scratch)
            print(json.dumps(measure(args)))
        return

    print(f"{'':28}{'ms each':>9}{'a second':>10}{'times ours':>12}")
    ours = None
    for name, (_, _, on_gpu) in CONTENDERS.items():
        if args.device == "cpu" or on_gpu:
            command = [sys.executable, "-m", "benchmarks.findings", *sys.argv[1:], "--only", name]
            printed = subprocess.check_output(command, env=os.environ | ENVIRONMENT, text=True)
            seconds = json.loads(printed.splitlines()[-1])
            ours = ours or seconds
            print(
                f"{name:28}{seconds * 1e3:9.1f}{1 / seconds:10.1f}{seconds / ours:12.1f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
