"""The built-in detectors in Python, as a reference for their boxes and their speed.

Usage: models.py yunet|objects MODELS_DIR JPEG…  prints each picture's detections on a line.
"""

import json
import sys
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnxruntime

Detection = dict[str, Any]
REDUCTIONS = {8: cv2.IMREAD_REDUCED_COLOR_8, 4: cv2.IMREAD_REDUCED_COLOR_4, 2: cv2.IMREAD_REDUCED_COLOR_2, 1: cv2.IMREAD_COLOR}
STRIDES = (8, 16, 32)


def load(path: Path) -> Any:
    onnxruntime.disable_telemetry_events()
    cv2.setNumThreads(1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    return onnxruntime.InferenceSession(path, options)


def reduced(jpeg: bytes, longest: int, least: int) -> Any:
    flags = next(flags for by, flags in REDUCTIONS.items() if longest // by >= least or by == 1)
    return cv2.imdecode(np.frombuffer(jpeg, np.uint8), flags)


def detections(boxes: Any, scores: Any, labels: list[str], overlap: float, size: tuple[int, int]) -> list[Detection]:
    """Boxes are centres and sizes, as fractions of the picture."""
    boxes = boxes * (size * 2)
    boxes[:, :2] -= boxes[:, 2:] / 2
    kept = cv2.dnn.NMSBoxesBatched(boxes.tolist(), scores.tolist(), [labels.index(label) for label in labels], 0, overlap)
    boxes[:, 2:] += boxes[:, :2]
    corners = boxes.clip(0, size * 2).tolist()
    return [{"objectType": labels[i], "confidence": float(scores[i]), "boundingBox": corners[i]} for i in kept]


class YuNet:
    def __init__(self, folder: Path) -> None:
        self.session = load(folder / "yunet_n_dynamic.onnx")
        self.outputs = [f"{name}_{stride}" for stride in STRIDES for name in ("cls", "obj", "bbox")]

    def __call__(self, jpeg: bytes, size: tuple[int, int]) -> list[Detection]:
        picture = reduced(jpeg, max(size), 320)
        width, height = (int(side * min(1, 320 / max(picture.shape)) + 0.5) for side in picture.shape[1::-1])
        planes = np.zeros((1, 3, -(-height // 32) * 32, -(-width // 32) * 32), np.float32)
        planes[0, :, :height, :width] = cv2.resize(picture, (width, height)).transpose(2, 0, 1)
        outputs = self.session.run(self.outputs, {"input": planes})
        boxes, scores = [], []
        for level, stride in enumerate(STRIDES):
            classes, objects, offsets = outputs[3 * level : 3 * level + 3]
            squares = (classes * objects).ravel()
            cells = np.flatnonzero(squares >= 0.7**2)
            rows, columns = np.divmod(cells, planes.shape[3] // stride)
            b = offsets.reshape(-1, 4)[cells]
            boxes.append(np.column_stack([columns + b[:, 0], rows + b[:, 1], np.exp(b[:, 2:])]) * stride)
            scores.append(np.sqrt(squares[cells]))
        found = np.concatenate(scores)
        return detections(np.concatenate(boxes) / ((width, height) * 2), found, ["face"] * len(found), 0.3, size)


class FastestDet:
    def __init__(self, folder: Path) -> None:
        self.session = load(folder / "FastestDet.onnx")
        self.labels = (folder / "coco.names").read_text().splitlines()

    def __call__(self, jpeg: bytes, size: tuple[int, int]) -> list[Detection]:
        planes = cv2.dnn.blobFromImage(reduced(jpeg, max(size), 352), 1 / 255, (352, 352))
        grid = self.session.run(None, {"input.1": planes})[0][0]
        scores = grid[0] * grid[5:].max(axis=0)
        rows, columns = np.nonzero(scores >= 0.4)
        v = grid[:, rows, columns].T
        boxes = np.column_stack([(columns + np.tanh(v[:, 1])) / 22, (rows + np.tanh(v[:, 2])) / 22, 1 / (1 + np.exp(-v[:, 3:5]))])
        return detections(boxes, scores[rows, columns], [self.labels[i] for i in v[:, 5:].argmax(axis=1)], 0.45, size)


if __name__ == "__main__":
    model = YuNet(Path(sys.argv[2])) if sys.argv[1] == "yunet" else FastestDet(Path(sys.argv[2]))
    for name in sys.argv[3:]:
        full: Any = cv2.imread(name)
        print(json.dumps({"detections": model(Path(name).read_bytes(), full.shape[1::-1])}))
